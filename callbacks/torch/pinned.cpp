// Follows PyTorch's cache of pinned memory. It has no trace to attach to, so its total is read, and grows by blocks.
#ifndef NDEBUG
#define NDEBUG
#endif

#include "cuda.hpp"

#include <layermem/source.h>
#include <layermem/layermem.hpp>

#include <torch/version.h>

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= 8
#include <ATen/core/CachingHostAllocator.h>

#include <utility>

namespace layermem::libtorch {
namespace {

/// At first the total had another name, and `allocated_bytes` was the part in use.
template <class Stats>
auto pinned_total(const Stats& stats, int /*preferred*/) -> decltype(stats.reserved_bytes) {
  return stats.reserved_bytes;
}
auto pinned_total(const at::HostStats& stats, long /*otherwise*/) { return stats.allocated_bytes; }

c10::CachingAllocator::Stat pinned_bytes() {
  const Pause pause;
  at::HostAllocator* allocator = at::getHostAllocator(c10::kCUDA);
  return allocator == nullptr ? c10::CachingAllocator::Stat{} : pinned_total(allocator->get_stats(), 0);
}

/// The cache's own addresses are not known. No real one is as high as these.
const void* pinned_address(std::int64_t offset) {
  return reinterpret_cast<const void*>((std::int64_t{1} << 61U) + offset);
}

}  // namespace

PinnedCache::PinnedCache() : peak_(pinned_bytes().peak) {}

void PinnedCache::read() {
  const auto bytes = pinned_bytes();
  const bool has_new_peak = std::exchange(peak_, bytes.peak) < bytes.peak;
  if (!has_new_peak && bytes.current == reported_) return;
  if (layermem_has_source(LAYERMEM_PINNED, "cupti") != 0) return;  // which has seen each block
  layermem_add_source(LAYERMEM_PINNED, "torch", 0);
  if (has_new_peak) resize(bytes.peak);  // the cache may have been emptied since
  resize(bytes.current);
}

void PinnedCache::resize(std::int64_t bytes) {
  const std::int64_t before = std::exchange(reported_, bytes);
  if (bytes < before) layermem_on_system_unmap(LAYERMEM_PINNED, pinned_address(bytes), before - bytes);
  if (bytes <= before) return;
  layermem_on_system_alloc(LAYERMEM_PINNED, pinned_address(before), bytes - before);
  layermem_declare(LAYERMEM_PINNED, pinned_address(before), bytes - before, layermem_layer("(pinned cache)", nullptr),
                   LAYERMEM_OTHER);
}

}  // namespace layermem::libtorch
#else  // the cache has no such figure
layermem::libtorch::PinnedCache::PinnedCache() = default;
void layermem::libtorch::PinnedCache::read() {}
#endif
