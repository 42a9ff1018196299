add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE layermem)

# It links only with LAYERMEM_FUZZ; without that it is here for the linter.
add_executable(fuzz_reader EXCLUDE_FROM_ALL reader.cpp)
target_link_libraries(fuzz_reader PRIVATE layermem_pipeline)
target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer)
