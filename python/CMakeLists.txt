# The wheel's native files. pyproject.toml installs them inside the package.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.SABIModule)

Python_add_library(_core MODULE USE_SABI 3.10 WITH_SOABI
  extension/contents.cpp extension/frames.cpp extension/intercept.cpp extension/links.cpp extension/module.cpp
  extension/objects.cpp extension/paths.cpp extension/records.cpp extension/report.cpp)
set_source_files_properties(extension/frames.cpp PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/callbacks/torch)
target_link_libraries(_core PRIVATE layermem ${CMAKE_DL_LIBS})
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/lib)
link_runtime(_core)
install(TARGETS _core DESTINATION .)

add_executable(launcher launcher.c)
set_target_properties(launcher PROPERTIES OUTPUT_NAME layermem RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
# CMake takes out the path that conda's compilers add only if it has another to put in.
set_target_properties(launcher PROPERTIES INSTALL_RPATH $ORIGIN INSTALL_REMOVE_ENVIRONMENT_RPATH ON)
install(TARGETS launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})

set(targets layermem layermem_report layermem_malloc layermem_cli)
if(TARGET layermem_nvtx)
  list(APPEND targets layermem_nvtx)
endif()
if(TARGET layermem_cuda)
  list(APPEND targets layermem_cuda)
endif()
install(TARGETS ${targets} RUNTIME_DEPENDENCY_SET shared LIBRARY NAMELINK_SKIP)
install_bundle(shared)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/layermem TYPE INCLUDE)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/callbacks/torch DESTINATION share)
