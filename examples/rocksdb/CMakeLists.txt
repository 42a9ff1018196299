# RocksDB's own CMake package needs the development files of every compression library that it was built with.
find_library(ROCKSDB_LIBRARY rocksdb)
find_path(ROCKSDB_INCLUDE_DIR rocksdb/db.h)
if(NOT (ROCKSDB_LIBRARY AND ROCKSDB_INCLUDE_DIR))
  message(STATUS "The RocksDB example is left out. It needs librocksdb-dev")
  return()
endif()

add_library(rocksdb_library INTERFACE)
target_include_directories(rocksdb_library SYSTEM INTERFACE ${ROCKSDB_INCLUDE_DIR})
target_link_libraries(rocksdb_library INTERFACE ${ROCKSDB_LIBRARY})

find_package(Threads REQUIRED)
add_executable(ssd_embedding main.cpp)
target_link_libraries(ssd_embedding PRIVATE layermem rocksdb_library Threads::Threads)
