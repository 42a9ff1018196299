// A caching pool for device 0, and the four reports that let layermem tell used bytes from cached ones.
#pragma once

#include <layermem/layermem.hpp>

#include <cuda_runtime_api.h>

#include <bit>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>

/// cudart, cuDNN and cuBLAS all return 0 for success.
#define CHECK(call) check(call, #call)
inline void check(int status, const std::string& call) {
  if (status != 0) throw std::runtime_error(call.substr(0, call.find('(')) + " gives error " + std::to_string(status));
}

inline constexpr layermem::Space device = layermem::cuda(0);

/// It gives its memory back to the pool.
struct Buffer {
  std::shared_ptr<float> memory;
  std::size_t bytes = 0;

  [[nodiscard]] float* data() const { return memory.get(); }
  [[nodiscard]] int count() const { return static_cast<int>(bytes / sizeof(float)); }
};

/// Each block has a segment of the next power of two. Everything runs on one stream, so a freed one is free at once.
class Pool {
 public:
  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { trim(); }

  Buffer take(std::size_t bytes) {
    if (bytes == 0) return {};
    const std::size_t size = std::bit_ceil(bytes);
    const auto cached = free_.extract(size);
    void* address = cached.empty() ? new_segment(size) : cached.mapped();
    layermem_on_alloc(device, address, bytes);
    const auto give_back = [this, size](void* block) {
      layermem_on_free(device, block);
      free_.emplace(size, block);
    };
    return {{static_cast<float*>(address), give_back}, bytes};
  }

 private:
  void* new_segment(std::size_t size) {
    void* address = nullptr;
    if (cudaMalloc(&address, size) != cudaSuccess) {
      trim();
      CHECK(cudaMalloc(&address, size));
    }
    layermem_on_segment_alloc(device, address, size);
    return address;
  }

  void trim() {
    for (const auto& [size, address] : free_) {
      layermem_on_segment_free(device, address, size);
      cudaFree(address);
    }
    free_.clear();
  }

  std::multimap<std::size_t, void*> free_;
};
