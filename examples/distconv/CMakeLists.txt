# oneDNN's own CMake package needs OpenCL's development files on Debian, although this uses only the CPU.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)

add_executable(distconv exchange.cpp layers.cpp main.cpp model.cpp options.cpp)
compile_by_folder(distconv)
target_include_directories(distconv SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
target_link_libraries(distconv PRIVATE layermem::mpi ${DNNL_LIBRARY})
