# The wheel's native files. pyproject.toml installs them inside the package.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.SABIModule)

Python_add_library(_core MODULE USE_SABI 3.10 WITH_SOABI
  extension/intercept.cpp extension/module.cpp extension/objects.cpp extension/records.cpp extension/report.cpp)
target_link_libraries(_core PRIVATE layermem ${CMAKE_DL_LIBS})
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
install(TARGETS _core DESTINATION .)

# Abseil goes with them, if it is shared. Its libraries find each other by the inherited kind of search path.
set(targets layermem layermem_malloc layermem_cli)
if(TARGET layermem_cuda)
  list(APPEND targets layermem_cuda)
endif()
foreach(target IN LISTS targets)
  target_link_options(${target} PRIVATE LINKER:--disable-new-dtags)
endforeach()
install(TARGETS ${targets} RUNTIME_DEPENDENCY_SET shared LIBRARY NAMELINK_SKIP)
install(RUNTIME_DEPENDENCY_SET shared PRE_INCLUDE_REGEXES ^libabsl PRE_EXCLUDE_REGEXES .)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/layermem TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/callbacks/torch DESTINATION share)
