// Allocates 8 MiB in each of cudart's ways, each in a layer of that name, and prints the results.
#include <layermem/layermem.hpp>

#include <cuda_runtime_api.h>

#include <cstdio>
#include <vector>

namespace {

template <class Allocate, class Free>
void way(const char* name, Allocate allocate, Free free) {
  const layermem::Call call(layermem::Layer(name), layermem::Phase::forward);
  void* address = nullptr;
  const cudaError_t result = allocate(&address, std::size_t{8} << 20U);
  std::printf("%s %d\n", name, result == cudaSuccess ? free(address) : result);
}

}  // namespace

int main() {
  const layermem::Recording recording;
  std::vector<char> memory(std::size_t{8} << 20U);
  way("plain", cudaMalloc, cudaFree);
  way("managed", [](void** at, size_t bytes) { return cudaMallocManaged(at, bytes, cudaMemAttachGlobal); }, cudaFree);
  way("pinned", cudaMallocHost, cudaFreeHost);
  way(
      "registered", [&](void** at, size_t bytes) { return cudaHostRegister(*at = memory.data(), bytes, 0); },
      cudaHostUnregister);
  way(
      "stream_ordered", [](void** at, size_t bytes) { return cudaMallocAsync(at, bytes, nullptr); },
      [](void* at) { return cudaFreeAsync(at, nullptr); });
  layermem::end_step();
  // An error that the program has yet to look at must outlive the reading.
  const cudaError_t error = cudaSetDevice(1000);
  layermem::end_step();
  std::printf("kept %d\n", cudaGetLastError() == error ? 0 : 1);
}
