find_package(benchmark REQUIRED)

# Not linked to layermem: each profiler is preloaded into the same program.
add_executable(allocation_load allocation_load.cpp)
target_link_libraries(allocation_load PRIVATE benchmark::benchmark_main)
