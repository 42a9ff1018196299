add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.cpp)
target_link_libraries(fuzz_seeds PRIVATE layermem)

# It links only with LAYERMEM_FUZZ; without that it is here for the linter.
add_executable(fuzz_reader EXCLUDE_FROM_ALL reader.cpp)
target_link_libraries(fuzz_reader PRIVATE layermem_pipeline)
target_link_options(fuzz_reader PRIVATE -fsanitize=fuzzer -static-libsan)  # a shared one would come after libstdc++

if(LAYERMEM_FUZZ)
  target_compile_options(fuzz_reader PRIVATE -fsanitize=fuzzer-no-link)
  # The reader is in the static libraries.
  get_directory_property(targets DIRECTORY ${PROJECT_SOURCE_DIR}/src BUILDSYSTEM_TARGETS)
  foreach(target IN LISTS targets)
    get_target_property(type ${target} TYPE)
    if(type STREQUAL "STATIC_LIBRARY")
      target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
    endif()
  endforeach()
endif()
