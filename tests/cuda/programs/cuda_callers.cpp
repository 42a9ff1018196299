// Asks for GPU memory from functions with known names, 2 MiB more each time, and then from each library that it is
// given.
#include <layermem/layermem.hpp>

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>

namespace {

constexpr std::size_t unit = std::size_t{2} << 20U;
void* address;
CUdeviceptr device_address;
volatile int result;  // storing it keeps a call from becoming a jump

[[gnu::noinline]] void before_recording() { result = cudaMalloc(&address, unit); }
[[gnu::noinline]] void by_runtime() { result = cudaMalloc(&address, 2 * unit); }
[[gnu::noinline]] void by_driver() { result = cuMemAlloc(&device_address, 3 * unit); }
[[gnu::noinline]] void too_much() { result = cudaMalloc(&address, std::size_t{1} << 42U); }

}  // namespace

int main(int count, char** words) {
  layermem_start("earlier");
  before_recording();
  layermem_stop();
  const layermem::Recording recording;
  by_runtime();
  by_driver();
  too_much();
  for (int i = 1; i < count; ++i) {
    void* library = dlopen(words[i], RTLD_NOW);
    auto* const make = reinterpret_cast<void (*)(decltype(&cuMemAlloc), std::size_t)>(dlsym(library, "make"));
    make(cuMemAlloc, (3 + i) * unit);
    std::printf("%p\n", reinterpret_cast<void*>(make));
    dlclose(library);
  }
}
