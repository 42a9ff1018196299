find_package(benchmark REQUIRED)

# Not linked to layermem: each profiler is preloaded into the same code.
add_library(allocation_load_code OBJECT allocation_load.cpp)
target_compile_options(allocation_load_code PRIVATE -fno-builtin)
add_executable(allocation_load $<TARGET_OBJECTS:allocation_load_code>)
add_library(allocation_load_library MODULE $<TARGET_OBJECTS:allocation_load_code>)
add_dependencies(allocation_load allocation_load_library)

add_executable(hooks hooks.cpp)
target_link_libraries(hooks PRIVATE layermem benchmark::benchmark_main)

add_executable(messages messages.cpp)
target_link_libraries(messages PRIVATE layermem_pipeline)
