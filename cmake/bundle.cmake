# What the wheel and the archive carry of other projects: Abseil's libraries if they are shared, and licences.

# The licence of `name`, whose files are at `path`, from its conda or Debian package.
function(install_licence name path conda_package debian_package)
  set(patterns "")
  while(NOT EXISTS ${path}/conda-meta AND NOT path MATCHES "^(/usr|/|)$")
    cmake_path(GET path PARENT_PATH path)
  endwhile()
  file(GLOB record ${path}/conda-meta/${conda_package}-[0-9]*.json)
  if(record)
    list(GET record 0 record)
    file(READ ${record} text)
    string(JSON package ERROR_VARIABLE error GET "${text}" extracted_package_dir)
    set(patterns ${package}/info/licenses/*)
  elseif(path STREQUAL /usr)
    set(patterns /usr/share/doc/${debian_package}/copyright)
  endif()
  install_licence_files(${name} ${patterns})
endfunction()

function(install_licence_files name)
  file(GLOB files LIST_DIRECTORIES false ${ARGN})
  if(NOT files)
    message(STATUS "The licence of ${name} was not found. Add it before you pass on a wheel or an archive.")
  endif()
  foreach(file IN LISTS files)
    file(REAL_PATH ${file} file)
    install(FILES ${file} DESTINATION ${CMAKE_INSTALL_DOCDIR}/licenses/${name} ${bundle_options})
  endforeach()
endfunction()

# `set` is the RUNTIME_DEPENDENCY_SET of the installed targets. Other arguments are options for install().
function(install_bundle set)
  set(bundle_options ${ARGN})
  # They find each other by the RPATH of the library that loads them.
  install(RUNTIME_DEPENDENCY_SET ${set} PRE_INCLUDE_REGEXES ^libabsl PRE_EXCLUDE_REGEXES . LIBRARY ${bundle_options})

  install_licence(abseil ${absl_DIR} libabseil* libabsl-dev)
  if(absl_DIR MATCHES ^/usr/lib)  # Debian's file only refers to it
    install_licence_files(abseil /usr/share/common-licenses/Apache-2.0)
  endif()
  install_licence(cli11 ${CLI11_DIR} cli11 libcli11-dev)
  install_licence(nlohmann-json ${nlohmann_json_DIR} nlohmann_json nlohmann-json3-dev)
  install_licence(xxhash ${XXHASH_INCLUDE_DIR} xxhash libxxhash-dev)
  if(LAYERMEM_STATIC_LIBSTDCXX)
    cmake_path(GET CMAKE_CXX_COMPILER PARENT_PATH compilers)
    install_licence_files(libstdc++ ${compilers}/../share/licenses/libstdc++/* ${compilers}/../share/doc/libstdc++6/copyright)
  endif()
  if(TARGET cuda_headers)  # NVTX's headers hold code
    set(nvtx ${LAYERMEM_nvtx3_nvToolsExt_h})
    install_licence_files(nvtx ${nvtx}/../../../nvidia_nvtx-*.dist-info/licenses/* ${nvtx}/../../../nvidia_nvtx-*.dist-info/License*
      ${nvtx}/../EULA.txt)
  endif()
endfunction()
