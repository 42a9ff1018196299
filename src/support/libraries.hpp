// Finding layermem's other libraries, which are loaded at run time.
#pragma once

#include <dlfcn.h>

#include <filesystem>

namespace layermem {

inline constexpr const char* cuda_source_name = "liblayermem_cuda.so.0";
inline constexpr const char* report_library_name = "liblayermem_report.so.0";

/// The file `name` in the directory of the library that holds `address`, wherever that was installed or moved.
inline std::filesystem::path beside(const void* address, const char* name) {
  Dl_info library{};
  dladdr(address, &library);
  std::error_code error;
  return std::filesystem::canonical(library.dli_fname == nullptr ? "/proc/self/exe" : library.dli_fname, error)
             .parent_path() /
         name;
}

/// The loader frees its message only at the next call, which would be the job's.
inline void clear_loader_error() {
  while (dlerror() != nullptr) {
  }
}

}  // namespace layermem
