find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
include(GoogleTest)

add_executable(unit_tests
  analysis/merge_test.cpp analysis/nodes_test.cpp analysis/summary_reader_test.cpp analysis/timeline_test.cpp
  analysis/windows_test.cpp
  callbacks/pmr_test.cpp callbacks/training_test.cpp
  ledger/address_table_test.cpp ledger/failures_test.cpp ledger/history_test.cpp ledger/leaks_test.cpp
  ledger/random_test.cpp ledger/rules_test.cpp ledger/sources_test.cpp ledger/windows_test.cpp
  profile/reader_test.cpp profile/run_test.cpp
  api/api_test.cpp api/report_test.cpp recorder/kill_test.cpp api/limits_test.cpp api/monitor_test.cpp
  api/observers_test.cpp recorder/threads_test.cpp
  render/text_test.cpp
  support/cgroup_test.cpp support/sizes_test.cpp support/target_test.cpp)
target_include_directories(unit_tests PRIVATE .)
target_link_libraries(unit_tests PRIVATE layermem layermem_pipeline GTest::gmock_main)
if(TARGET rocksdb_library)
  target_sources(unit_tests PRIVATE callbacks/rocksdb_test.cpp)
  target_link_libraries(unit_tests PRIVATE rocksdb_library)
endif()
compile_by_folder(unit_tests)
target_sources(unit_tests PRIVATE ledger/naive_model.cpp)  # alone, so that it shares no name with the tests
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)

# The programs that tests/end_to_end runs.
function(add_program source)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} programs/${source})
  target_compile_options(${name} PRIVATE -fno-builtin)  # so that no allocation is optimized away
  target_link_libraries(${name} PRIVATE ${ARGN})
endfunction()

# Stand-ins that are preloaded.
add_library(bump_malloc MODULE programs/bump_malloc.c)
add_library(failing_close MODULE programs/failing_close.c)
add_library(old_kernel MODULE programs/old_kernel.c)
add_library(network_file_system MODULE programs/network_file_system.c)
add_library(slow_disk MODULE programs/slow_disk.c)
target_compile_options(bump_malloc PRIVATE -fno-builtin)

add_program(plain.c)
add_program(awkward.c ${CMAKE_DL_LIBS})
add_program(stalls.c layermem Threads::Threads)
add_program(scripted.c layermem)
add_program(blocks.cpp layermem)
add_program(host_calls.cpp layermem OpenMP::OpenMP_CXX)
add_program(hazards.cpp layermem ${CMAKE_DL_LIBS})
add_library(plug_in MODULE programs/plug_in.cpp)
add_program(training.cpp layermem)
add_program(many_ranks.cpp layermem layermem_pipeline)
add_program(linked.c layermem::malloc)
add_program(pipeline.cpp layermem::mpi)

if(TARGET cuda_training)
  add_subdirectory(cuda)
endif()
