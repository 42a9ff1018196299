cmake_minimum_required(VERSION 3.22)
project(libtorch_on_a_gpu CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(layermem REQUIRED COMPONENTS torch_cuda)

add_executable(program main.cpp)
target_include_directories(program SYSTEM PRIVATE ${TORCH}/include ${TORCH}/include/torch/csrc/api/include ${CUDA_HEADERS})
target_compile_definitions(program PRIVATE NDEBUG)
target_link_directories(program PRIVATE ${TORCH}/lib)
target_link_libraries(program PRIVATE layermem::torch_cuda -Wl,--no-as-needed c10 c10_cuda torch_cpu torch_cuda)
