// Finds the code that called CUDA, on the stack of a callback. It uses no CUDA type.
#pragma once

#include <cstdint>

namespace layermem::gpu {

/// While this thread is in one of cudart's allocating calls, its parameters, which lie in that call's frame. Else null.
/// A static cudart cannot be told from its caller in any other way.
inline constinit thread_local const void* runtime_parameters = nullptr;

class Caller {
 public:
  /// The first outside NVIDIA's driver, runtime and CUPTI, and outside layermem. None under --no-sites.
  static Caller of_this_thread();
  /// Its return address. Null if there is none.
  [[nodiscard]] const void* address() const { return address_; }
  /// Becomes none if its library may have been unloaded since.
  void check_loaded();

 private:
  const void* address_ = nullptr;
  std::uint64_t unloads_ = 0;
};

}  // namespace layermem::gpu
