if(LAYERMEM_SANITIZE)  # it is slow to compile, and libdlib has no sanitizer anyway
  return()
endif()

# dlib's own CMake package needs the development files of libjpeg, BLAS and LAPACK, which libdlib-dev does not bring.
find_library(DLIB_LIBRARY dlib)
find_path(DLIB_INCLUDE_DIR dlib/dnn.h)
if(NOT (DLIB_LIBRARY AND DLIB_INCLUDE_DIR))
  message(STATUS "The dlib example is left out. It needs libdlib-dev")
  return()
endif()

add_executable(dlib_training main.cpp)
target_include_directories(dlib_training SYSTEM PRIVATE ${DLIB_INCLUDE_DIR})
target_link_libraries(dlib_training PRIVATE layermem ${DLIB_LIBRARY})
# The arithmetic is in libdlib. Optimizing the templates around it would take longer than running them.
target_compile_options(dlib_training PRIVATE -O0)
