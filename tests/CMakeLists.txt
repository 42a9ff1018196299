find_package(GTest REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
include(GoogleTest)

file(GLOB_RECURSE tests RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *_test.cpp)
if(LAYERMEM_SANITIZE STREQUAL "thread")
  list(FILTER tests INCLUDE REGEX "^(api|callbacks|recorder)/")  # the others have one thread
endif()
if(NOT TARGET rocksdb_library)
  list(REMOVE_ITEM tests callbacks/rocksdb_test.cpp)
endif()

add_executable(unit_tests ${tests})
compile_by_folder(unit_tests)
target_include_directories(unit_tests PRIVATE .)
target_link_libraries(unit_tests PRIVATE
  layermem layermem_pipeline GTest::gmock_main $<TARGET_NAME_IF_EXISTS:rocksdb_library>)
# Optimizing the tests would take longer than running them.
get_target_property(units unit_tests SOURCES)
set_source_files_properties(${units} PROPERTIES COMPILE_OPTIONS -O0)
# Alone, so that it shares no name with the tests; and first, so that the linker takes its optimized templates.
set_property(TARGET unit_tests PROPERTY SOURCES ledger/naive_model.cpp ledger/random_program.cpp ${units})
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

if(LAYERMEM_HAS_STATIC_LIBSTDCXX)
  add_library(own_runtime SHARED programs/own_runtime.cpp)
  set(LAYERMEM_STATIC_LIBSTDCXX ON)
  link_runtime(own_runtime)
  add_library(runtime_user MODULE programs/runtime_user.cpp)
  target_link_libraries(runtime_user PRIVATE own_runtime)
endif()

add_program(plain.c)
add_program(awkward.c ${CMAKE_DL_LIBS})
add_program(stalls.c layermem Threads::Threads)
add_program(scripted.c layermem)
add_program(blocks.cpp layermem)
add_program(long_run.cpp layermem)
add_program(host_calls.cpp layermem OpenMP::OpenMP_CXX)
add_program(hazards.cpp layermem ${CMAKE_DL_LIBS})
add_library(plug_in MODULE programs/plug_in.cpp)
add_program(callers.cpp layermem Threads::Threads ${CMAKE_DL_LIBS})
add_program(own_sites.c layermem)
add_program(training.cpp layermem)
add_program(pooled_training.cpp layermem)
add_program(many_ranks.cpp layermem layermem_pipeline)
add_program(linked.c layermem::malloc)
add_program(pipeline.cpp layermem::mpi)
add_program(collective.cpp layermem::mpi)
set_target_properties(collective PROPERTIES EXCLUDE_FROM_ALL ON)  # for clang-tidy: its test compiles it for each MPI

if(TARGET layermem_nvtx)
  add_program(ranges.cpp Threads::Threads ${CMAKE_DL_LIBS})
  target_include_directories(ranges PRIVATE ${PROJECT_SOURCE_DIR}/include)
  add_library(ranges_plug_in MODULE programs/ranges_plug_in.c)
  foreach(target ranges ranges_plug_in)
    target_include_directories(${target} SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
  endforeach()
endif()

if(TARGET cuda_training)
  add_subdirectory(cuda)
endif()
