// NVIDIA's libraries are loaded at run time, so that one binary runs with or without them.
#pragma once

#include "support/libraries.hpp"

#include <cuda.h>

#include <string>
#include <vector>

#define LAYERMEM_TEXT(name) #name
/// A member that points to a function of `library`, or is null. The headers' macros choose the function's version.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LAYERMEM_FUNCTION(member, name) \
  decltype(&(name)) member = reinterpret_cast<decltype(&(name))>(library.find(LAYERMEM_TEXT(name)))
// NOLINTEND(bugprone-macro-parentheses)

namespace layermem::gpu {

/// It is never unloaded.
struct Library {
  void* handle = nullptr;

  /// The first of `names` that the process has loaded.
  static Library loaded(const std::vector<std::string>& names) { return first(names, RTLD_NOLOAD); }
  /// The same, or else the first that can be loaded.
  static Library load(const std::vector<std::string>& names) {
    const Library library = loaded(names);
    return library ? library : first(names, 0);
  }

  explicit operator bool() const { return handle != nullptr; }
  [[nodiscard]] void* find(const char* name) const {
    void* function = handle == nullptr ? nullptr : dlsym(handle, name);
    clear_loader_error();
    return function;
  }

 private:
  static Library first(const std::vector<std::string>& names, int flags) {
    Library library;
    for (const std::string& name : names) {
      if (!library) library.handle = dlopen(name.c_str(), RTLD_LAZY | flags);
    }
    clear_loader_error();
    return library;
  }
};

inline Library load_driver() { return Library::load({"libcuda.so.1"}); }
inline Library loaded_runtime() { return Library::loaded({"libcudart.so.13", "libcudart.so.12"}); }

/// In the form of CUDA_VERSION, or 0 if there is no driver or only a toolkit's stub. It initialises nothing.
inline int driver_version() {
  const Library library = load_driver();
  LAYERMEM_FUNCTION(get, cuDriverGetVersion);
  int version = 0;
  return get != nullptr && get(&version) == CUDA_SUCCESS ? version : 0;
}
constexpr const char* no_driver = "there is no NVIDIA driver: libcuda.so.1 cannot be loaded, or is a stub";

}  // namespace layermem::gpu
