// CUB's caching allocator, with its blocks and its cache reported. It needs no nvcc, and works with or without CUPTI.
//
//   layermem::CubAllocator pool(2);  // in place of cub::CachingDeviceAllocator pool(2);
#pragma once

#include <layermem/layermem.hpp>

#include <cuda_runtime_api.h>
#include <cub/util_allocator.cuh>

#include <map>
#include <mutex>
#include <utility>

namespace layermem {

// NOLINTBEGIN(readability-identifier-naming): the names are CUB's

/// It does not convert to its base, whose functions are not virtual and would report nothing. It takes only CUB's own
/// lock, and never across a call of CUDA's.
class CubAllocator : CUB_NS_QUALIFIER::CachingDeviceAllocator {
  using Base = CUB_NS_QUALIFIER::CachingDeviceAllocator;

 public:
  using Base::Base;
  using Base::bin_growth, Base::min_bin, Base::max_bin, Base::min_bin_bytes, Base::max_bin_bytes, Base::debug;
  using Base::INVALID_BIN, Base::INVALID_DEVICE_ORDINAL, Base::INVALID_SIZE, Base::SetMaxCachedBytes;
  using Base::mutex, Base::max_cached_bytes, Base::cached_bytes, Base::cached_blocks, Base::live_blocks;

  CubAllocator(const CubAllocator&) = delete;
  CubAllocator& operator=(const CubAllocator&) = delete;
  ~CubAllocator() override {
    if (!skip_cleanup) FreeAllCached();
    const Pause pause;
    idle_.clear();
  }

  cudaError_t DeviceAllocate(int device, void** block, std::size_t bytes, cudaStream_t stream = nullptr) {
    if (const cudaError_t error = resolve(device); error != cudaSuccess) return error;
    const cudaError_t error = Base::DeviceAllocate(device, block, bytes, stream);
    const std::lock_guard<std::mutex> lock(mutex);
    const auto live = error == cudaSuccess ? live_blocks.find({*block, device}) : live_blocks.end();
    const bool is_new = live != live_blocks.end() && !take_idle(*live);
    follow_cache();  // CUB empties it when the device is full
    if (is_new) layermem_on_segment_alloc(cuda(device), *block, live->bytes);
    if (error == cudaSuccess) layermem_on_alloc(cuda(device), *block, bytes);
    if (error == cudaErrorMemoryAllocation) layermem_on_failure(cuda(device), bytes);
    return error;
  }
  cudaError_t DeviceAllocate(void** block, std::size_t bytes, cudaStream_t stream = nullptr) {
    return DeviceAllocate(INVALID_DEVICE_ORDINAL, block, bytes, stream);
  }

  cudaError_t DeviceFree(int device, void* block) {
    if (const cudaError_t error = resolve(device); error != cudaSuccess) return error;
    announce_free(device, block);
    return Base::DeviceFree(device, block);
  }
  cudaError_t DeviceFree(void* block) { return DeviceFree(INVALID_DEVICE_ORDINAL, block); }

  cudaError_t FreeAllCached() {
    const cudaError_t error = Base::FreeAllCached();
    const std::lock_guard<std::mutex> lock(mutex);
    follow_cache();
    return error;
  }

 private:
  using Segments = std::map<std::pair<int, void*>, std::size_t>;  // bytes, by device and address

  static cudaError_t resolve(int& device) {
    return device == INVALID_DEVICE_ORDINAL ? cudaGetDevice(&device) : cudaSuccess;
  }

  /// A free is reported before the address can be used again. So this foresees whether CUB will keep the segment.
  void announce_free(int device, void* block) {
    const std::lock_guard<std::mutex> lock(mutex);
    const auto live = live_blocks.find({block, device});
    if (live == live_blocks.end()) return;
    layermem_on_free(cuda(device), block);
    if (live->bin == INVALID_BIN || cached_bytes[device].free + live->bytes > max_cached_bytes) {
      layermem_on_segment_free(cuda(device), block, live->bytes);
    } else {
      const Pause pause;
      idle_[{device, block}] = live->bytes;
    }
  }

  bool take_idle(const BlockDescriptor& block) {
    const auto idle = idle_.find({block.device, block.d_ptr});
    if (idle == idle_.end() || idle->second != block.bytes) return false;
    const Pause pause;
    idle_.erase(idle);
    return true;
  }

  /// Reports the segments that have left the cache, or entered it, unforeseen.
  void follow_cache() {
    if (idle_.size() == cached_blocks.size()) return;
    Segments before;
    {
      const Pause pause;
      before.swap(idle_);
      for (const BlockDescriptor& block : cached_blocks) idle_[{block.device, block.d_ptr}] = block.bytes;
      for (const auto& [place, bytes] : before) {  // another thread is between CUB's call and its own report
        const auto live = live_blocks.find({place.second, place.first});
        if (live != live_blocks.end() && live->bytes == bytes) idle_[place] = bytes;
      }
    }
    report_missing(before, idle_, layermem_on_segment_free);
    report_missing(idle_, before, layermem_on_segment_alloc);
    const Pause pause;
    before.clear();
  }

  static void report_missing(const Segments& these, const Segments& from, void (*report)(Space, const void*, size_t)) {
    for (const auto& [place, bytes] : these) {
      const auto found = from.find(place);
      if (found == from.end() || found->second != bytes) report(cuda(place.first), place.second, bytes);
    }
  }

  Segments idle_;  // those that were reported, and have no block; guarded by CUB's mutex
};

// NOLINTEND(readability-identifier-naming)

}  // namespace layermem
