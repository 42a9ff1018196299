# The wheel's native files. pyproject.toml installs them inside the package.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.SABIModule)

Python_add_library(_core MODULE USE_SABI 3.10 WITH_SOABI
  extension/frames.cpp extension/intercept.cpp extension/links.cpp extension/module.cpp extension/objects.cpp extension/paths.cpp
  extension/records.cpp extension/report.cpp)
set_source_files_properties(extension/frames.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/callbacks/torch)
target_link_libraries(_core PRIVATE layermem ${CMAKE_DL_LIBS})
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
target_link_options(_core PRIVATE LINKER:--disable-new-dtags)  # as for the libraries
install(TARGETS _core DESTINATION .)

add_executable(launcher launcher.c)
set_target_properties(launcher PROPERTIES OUTPUT_NAME layermem RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
install(TARGETS launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})

# Abseil goes with them, if it is shared. Its libraries find each other by the inherited kind of search path.
set(targets layermem layermem_report layermem_malloc layermem_cli)
if(TARGET layermem_nvtx)
  list(APPEND targets layermem_nvtx)
endif()
if(TARGET layermem_cuda)
  list(APPEND targets layermem_cuda)
endif()
target_link_options(layermem_cli PRIVATE LINKER:--disable-new-dtags)
install(TARGETS ${targets} RUNTIME_DEPENDENCY_SET shared LIBRARY NAMELINK_SKIP)
install(RUNTIME_DEPENDENCY_SET shared PRE_INCLUDE_REGEXES ^libabsl PRE_EXCLUDE_REGEXES .)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/layermem TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/callbacks/torch DESTINATION share)
