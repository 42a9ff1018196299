// Finding layermem's other libraries, which are loaded at run time.
#pragma once

#include <dlfcn.h>

#include <array>
#include <climits>
#include <filesystem>

namespace layermem {

inline constexpr const char* cuda_source_name = "liblayermem_cuda.so.0";
inline constexpr const char* report_library_name = "liblayermem_report.so.0";

/// The file `name` in the directory of the shared library that holds `address`, wherever that was installed or moved.
inline std::filesystem::path beside(const void* address, const char* name) {
  Dl_info library{};
  void* handle = nullptr;
  dladdr1(address, &library, &handle, RTLD_DL_LINKMAP);
  std::filesystem::path path = library.dli_fname == nullptr ? "/proc/self/exe" : library.dli_fname;
  // The job may have changed its directory since, but the loader remembers.
  if (std::array<char, PATH_MAX> origin{}; path.is_relative() && dlinfo(handle, RTLD_DI_ORIGIN, origin.data()) == 0) {
    path = origin.data() / path.filename();
  }
  std::error_code error;
  return std::filesystem::canonical(path, error).parent_path() / name;
}

/// The loader frees its message only at the next call, which would be the job's.
inline void clear_loader_error() {
  while (dlerror() != nullptr) {
  }
}

}  // namespace layermem
