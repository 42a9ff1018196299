# A project of its own: cmake -S examples/libtorch -B build/libtorch -DCMAKE_PREFIX_PATH="LAYERMEM;LIBTORCH"
cmake_minimum_required(VERSION 3.22)
project(libtorch_example CXX)
set(CMAKE_CXX_STANDARD 20)

find_package(layermem REQUIRED COMPONENTS torch)

# find_package(Torch) does as well, but with a CUDA build of LibTorch it needs the CUDA toolkit.
find_path(TORCH_INCLUDE ATen/ATen.h REQUIRED)
find_library(TORCH_CPU torch_cpu REQUIRED)
find_library(TORCH_C10 c10 REQUIRED)

add_executable(train main.cpp)
target_include_directories(train SYSTEM PRIVATE ${TORCH_INCLUDE} ${TORCH_INCLUDE}/torch/csrc/api/include)
target_compile_definitions(train PRIVATE NDEBUG)  # as LibTorch was built
target_link_libraries(train PRIVATE layermem::torch ${TORCH_CPU} ${TORCH_C10})
