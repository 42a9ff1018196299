# Every job loads this code, so it is kept small. The hot paths say for themselves what is inlined.
add_compile_options($<$<CONFIG:Release>:-O2> -ffunction-sections)
set(rarely_run $<$<CONFIG:Release>:-Os>)
set(hot_sources activities attribution block_lister block_parts block_table calls changes kept_step ledger space_blocks space_tally
  step_log tally thinning)
list(TRANSFORM hot_sources REPLACE ".+" "ledger/\\0.cpp")
list(APPEND hot_sources api/hooks.cpp journal/ring.cpp profile/format.cpp profile/outline.cpp)

set(public_headers include callbacks/pools callbacks/rocksdb callbacks/training)
list(TRANSFORM public_headers PREPEND ${PROJECT_SOURCE_DIR}/)

# A shared library `layermem::<name>` that exports only what its version script lists.
function(add_public_library target name exports)
  add_library(${target} SHARED ${ARGN})
  add_library(layermem::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name} SOVERSION 0 INSTALL_RPATH $ORIGIN LINK_DEPENDS ${exports})
  if(NOT SKBUILD)  # a wheel would hold the link as a second copy
    set_target_properties(${target} PROPERTIES VERSION ${PROJECT_VERSION})
  endif()
  # Hooks run until the process ends, so the library is never unloaded; and lazy binding would run inside malloc.
  target_link_options(${target} PRIVATE LINKER:--version-script=${exports},--as-needed,--gc-sections,-z,nodelete,-z,now)
  link_runtime(${target})
endfunction()

# Sets `sources` to all of those folders'.
function(sources_in)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  set(sources ${sources} PARENT_SCOPE)
endfunction()

sources_in(support)
add_library(layermem_support STATIC ${sources})
target_include_directories(layermem_support PUBLIC . ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(layermem_support PUBLIC absl::strings absl::str_format)
target_compile_options(layermem_support PRIVATE ${rarely_run})

# What recording and reading share.
sources_in(model journal ledger profile)
add_library(layermem_recording STATIC ${sources})
target_compile_options(layermem_recording PRIVATE ${rarely_run})
target_include_directories(layermem_recording SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR})
target_link_libraries(layermem_recording
  PUBLIC layermem_support absl::btree absl::cleanup absl::flat_hash_map absl::inlined_vector Threads::Threads)

# The reading half. The command and the tests link it too.
sources_in(import analysis plan render)
add_library(layermem_pipeline STATIC ${sources})
include(render/html/page/embed.cmake)
target_include_directories(layermem_pipeline PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(layermem_pipeline
  PUBLIC layermem_recording PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

# Nobody links it: liblayermem loads it. Both know the headers between them by their hash.
add_public_library(layermem_report report ${CMAKE_CURRENT_SOURCE_DIR}/report/exports.map report/library.cpp)
set(build "")
foreach(header api/report_library.hpp api/released.hpp ../include/layermem/report.hpp ../include/layermem/figures.hpp
        ../include/layermem/window_figures.hpp)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
  file(READ ${header} text)
  string(REGEX REPLACE " *//[^\n]*|\n" "" text "${text}")
  string(SHA256 build "${build}${text}")
endforeach()
target_compile_definitions(layermem_report PRIVATE LAYERMEM_BUILD="${build}")
target_link_libraries(layermem_report PRIVATE layermem_pipeline)

# All that a job loads.
sources_in(monitors recorder)
add_library(layermem_recorder OBJECT ${sources})
target_compile_definitions(layermem_recorder PUBLIC LAYERMEM_VERSION="${PROJECT_VERSION}")
target_compile_options(layermem_recorder PRIVATE ${rarely_run})
target_link_libraries(layermem_recorder PUBLIC layermem_recording)
sources_in(api)
add_public_library(layermem layermem ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map ${sources} sources/malloc/exit.cpp)
add_dependencies(layermem layermem_report)
target_include_directories(layermem PUBLIC
  "$<BUILD_INTERFACE:${public_headers}>" $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_definitions(layermem PRIVATE LAYERMEM_BUILD="${build}")
target_compile_options(layermem PRIVATE ${rarely_run})
target_compile_features(layermem INTERFACE cxx_std_17)
target_link_libraries(layermem PRIVATE layermem_recorder nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

add_public_library(layermem_malloc malloc ${CMAKE_CURRENT_SOURCE_DIR}/sources/malloc/exports.map
  sources/malloc/exit.cpp sources/malloc/malloc.cpp sources/malloc/mmap.cpp sources/malloc/new.cpp)
# With tables for exceptions, an asynchronous cancel inside these hooks would abort the job.
set_source_files_properties(sources/malloc/malloc.cpp sources/malloc/mmap.cpp PROPERTIES COMPILE_OPTIONS -fno-exceptions)
target_include_directories(layermem_malloc PRIVATE .)
# The sanitizers' runtimes call malloc and mmap before they can check anything.
target_compile_options(layermem_malloc PRIVATE -fno-builtin -fno-plt -fno-sanitize=address,thread)
target_link_libraries(layermem_malloc PUBLIC layermem PRIVATE ${CMAKE_DL_LIBS})
# Keeps the library in a program that does not call malloc itself.
target_link_options(layermem_malloc INTERFACE LINKER:--no-as-needed)

if(TARGET cuda_headers)
  # Nobody links it: the core or the driver loads it.
  sources_in(sources/cuda)
  add_public_library(layermem_cuda cuda ${CMAKE_CURRENT_SOURCE_DIR}/sources/cuda/exports.map ${sources})
  target_link_libraries(layermem_cuda PRIVATE layermem layermem_support cuda_headers ${CMAKE_DL_LIBS})
  target_compile_options(layermem_cuda PRIVATE ${rarely_run})
endif()

find_path(NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h ${cuda_places} PATH_SUFFIXES ${cuda_includes})
if(NVTX_INCLUDE_DIR)
  # Nobody links it: `run --layers-from nvtx` preloads it.
  sources_in(sources/nvtx)
  add_public_library(layermem_nvtx nvtx ${CMAKE_CURRENT_SOURCE_DIR}/sources/nvtx/exports.map ${sources})
  compile_by_folder(layermem_nvtx)
  target_include_directories(layermem_nvtx PRIVATE .)
  target_include_directories(layermem_nvtx SYSTEM PRIVATE ${NVTX_INCLUDE_DIR})
  target_link_libraries(layermem_nvtx PRIVATE layermem Threads::Threads ${CMAKE_DL_LIBS})
else()
  message(STATUS "The NVTX source is left out. It needs nvtx3/nvToolsExt.h; name its folder in NVTX_INCLUDE_DIR")
endif()

if(LAYERMEM_MPI)
  # It links no MPI: its header compiles the calls into the program.
  add_public_library(layermem_mpi mpi ${CMAKE_CURRENT_SOURCE_DIR}/api/exports.map mpi/released.cpp mpi/report.cpp)
  target_include_directories(layermem_mpi PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/mpi> PRIVATE .)
  # The installed package adds the MPI of whichever language its user has enabled.
  target_link_libraries(layermem_mpi
    PUBLIC layermem PRIVATE ${CMAKE_DL_LIBS} INTERFACE $<BUILD_INTERFACE:$<TARGET_NAME_IF_EXISTS:MPI::MPI_CXX>>)
endif()

add_executable(layermem_cli
  cli/diff.cpp cli/doctor.cpp cli/exec.cpp cli/exit_watcher.cpp cli/main.cpp cli/plan.cpp cli/progress.cpp
  cli/report.cpp cli/run.cpp cli/watch.cpp cli/watched_process.cpp)
file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(layermem_cli PROPERTIES OUTPUT_NAME layermem EXPORT_NAME cli INSTALL_RPATH $ORIGIN/${bin_to_lib})
target_compile_definitions(layermem_cli PRIVATE
  LAYERMEM_VERSION="${PROJECT_VERSION}" LAYERMEM_MALLOC_LIBRARY="$<TARGET_SONAME_FILE_NAME:layermem_malloc>")
target_link_libraries(layermem_cli PRIVATE layermem layermem_pipeline CLI11::CLI11 ${CMAKE_DL_LIBS})
link_runtime(layermem_cli)
add_dependencies(layermem_cli layermem_malloc)
if(TARGET layermem_nvtx)
  add_dependencies(layermem_cli layermem_nvtx)
endif()
if(TARGET layermem_cuda)
  target_sources(layermem_cli PRIVATE cli/doctor_cuda.cpp)
  target_link_libraries(layermem_cli PRIVATE cuda_headers)
  add_dependencies(layermem_cli layermem_cuda)
else()
  target_sources(layermem_cli PRIVATE cli/doctor_no_cuda.cpp)
endif()

foreach(target layermem_support layermem_recording layermem_recorder layermem_pipeline layermem layermem_cuda layermem_cli)
  if(TARGET ${target})
    compile_by_folder(${target})
  endif()
endforeach()

# Sources, not a library: they must be compiled against the user's own LibTorch.
add_library(layermem_torch INTERFACE)
add_library(layermem::torch ALIAS layermem_torch)
set_target_properties(layermem_torch PROPERTIES EXPORT_NAME torch)
set(built ${PROJECT_SOURCE_DIR}/callbacks/torch)
set(installed ${CMAKE_INSTALL_DATADIR}/layermem/torch)
target_sources(layermem_torch INTERFACE $<BUILD_INTERFACE:${built}/all.cpp> $<INSTALL_INTERFACE:${installed}/all.cpp>)
target_include_directories(layermem_torch INTERFACE $<BUILD_INTERFACE:${built}> $<INSTALL_INTERFACE:${installed}>)
target_link_libraries(layermem_torch INTERFACE layermem)

add_library(layermem_torch_cuda INTERFACE)
add_library(layermem::torch_cuda ALIAS layermem_torch_cuda)
set_target_properties(layermem_torch_cuda PROPERTIES EXPORT_NAME torch_cuda)
target_sources(layermem_torch_cuda INTERFACE
  $<BUILD_INTERFACE:${built}/cuda.cpp> $<INSTALL_INTERFACE:${installed}/cuda.cpp>
  $<BUILD_INTERFACE:${built}/pinned.cpp> $<INSTALL_INTERFACE:${installed}/pinned.cpp>)
target_link_libraries(layermem_torch_cuda INTERFACE layermem_torch)
