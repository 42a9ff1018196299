# The stand-ins have the sonames of NVIDIA's libraries, and a directory that no program's search path names. So the
# same programs run on a GPU, or with LD_LIBRARY_PATH on the stand-ins.
function(add_stand_in target name version)
  list(TRANSFORM ARGN PREPEND stand_in/)
  add_library(stand_in_${target} SHARED ${ARGN})
  set_target_properties(stand_in_${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
    CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/stand_in/${target})
  target_link_libraries(stand_in_${target} PUBLIC cuda_headers ${CMAKE_DL_LIBS})
  if(NOT target STREQUAL driver)
    target_link_libraries(stand_in_${target} PRIVATE stand_in_driver)
  endif()
  add_dependencies(cuda_stand_ins stand_in_${target})
endfunction()

function(add_cuda_program name source)
  add_executable(${name} programs/${source}.cpp)
  set_target_properties(${name} PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH $ORIGIN/../lib)
  target_link_libraries(${name} PRIVATE layermem cuda_headers ${ARGN})
  add_dependencies(cuda_programs ${name})
endfunction()

add_custom_target(cuda_stand_ins)
add_stand_in(driver cuda 1 contexts.cpp machine.cpp memory.cpp)
add_stand_in(cupti cupti ${cuda_major} cupti.cpp)
add_stand_in(runtime cudart ${cuda_major} runtime.cpp)
target_link_options(stand_in_runtime PRIVATE LINKER:--default-symver)
add_stand_in(preloaded runtime 0 runtime.cpp cublas_for_torch.cpp)  # for PyTorch, which needs the real ones too
find_path(LAYERMEM_nvml_h nvml.h HINTS ENV NVML_HOME ${cuda_places} PATH_SUFFIXES ${cuda_includes})
if(LAYERMEM_nvml_h)
  add_stand_in(nvml nvidia-ml 1 nvml.cpp nvml_for_torch.cpp)
  target_include_directories(stand_in_nvml PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_include_directories(stand_in_nvml SYSTEM PRIVATE ${LAYERMEM_nvml_h})
endif()
add_stand_in(nvtx tool 0 nvtx.cpp)
add_stand_in(libraries computing 0 libraries.cpp)
# One side of their calls is declared without NVIDIA's header. The real libraries give UBSan no types to compare either.
set_source_files_properties(stand_in/libraries.cpp stand_in/nvml.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:Clang>:-fno-sanitize=function>)

add_custom_target(cuda_programs)
add_dependencies(cuda_programs cuda_training)
foreach(source driver_scenes driver_ways)
  add_cuda_program(${source} ${source} stand_in_driver)
  add_cuda_program(${source}_per_thread ${source} stand_in_driver)
  target_compile_definitions(${source}_per_thread PRIVATE CUDA_API_PER_THREAD_DEFAULT_STREAM)
endforeach()
add_cuda_program(driver_script driver_script stand_in_driver)
target_sources(driver_script PRIVATE ../programs/scripted.c)

find_cuda_library(cudart_static libcudart_static.a)
add_cuda_program(runtime_calls_shared runtime_calls ${LAYERMEM_cudart})
find_path(LAYERMEM_cub cub/util_allocator.cuh REQUIRED ${cuda_places} PATH_SUFFIXES include/cccl nvidia/cu13/include/cccl include)
add_cuda_program(cub_pool cub_pool ${LAYERMEM_cudart} Threads::Threads)
target_include_directories(cub_pool SYSTEM PRIVATE ${LAYERMEM_cub})
add_cuda_program(cuda_callers_shared cuda_callers ${LAYERMEM_cudart} stand_in_driver)
add_cuda_program(cuda_callers_static cuda_callers ${LAYERMEM_cudart_static} stand_in_driver Threads::Threads rt)
add_cuda_program(cuda_callers_built_in cuda_callers stand_in_driver)  # as a static cudart is
target_sources(cuda_callers_built_in PRIVATE stand_in/runtime.cpp)
add_cuda_program(runtime_calls_static runtime_calls ${LAYERMEM_cudart_static} ${CMAKE_DL_LIBS} Threads::Threads rt)
