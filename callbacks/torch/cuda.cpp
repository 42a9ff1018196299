// Follows PyTorch's CUDA caching allocator through its own trace, which needs no CUPTI. It is built apart from the
// rest, because only a CUDA build of PyTorch has these headers.
#ifndef NDEBUG
#define NDEBUG
#endif

#include "cuda.hpp"

#include <layermem/source.h>
#include <layermem/layermem.hpp>

#include <c10/cuda/CUDAAllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <pthread.h>

#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <mutex>
#include <optional>
#include <utility>

namespace at::cuda {
/// Its header needs those of cuBLAS and cuSPARSE.
cudaDeviceProp* getDeviceProperties(c10::DeviceIndex device);  // NOLINT(readability-identifier-naming)
}  // namespace at::cuda

namespace layermem::libtorch {
namespace {

namespace caching = c10::cuda::CUDACachingAllocator;

/// Null while nothing is followed: a tracker cannot be detached.
std::atomic<ReportBlock> report_block = nullptr;

/// One of PyTorch's counters, since the recording began. The program may reset it.
struct Count {
  std::int64_t last = 0, total = 0;

  std::size_t update(std::int64_t now) {
    total += now < last ? now : now - last;
    last = now;
    return total;
  }
};

layermem_mutex counts_mutex{};

struct Device {
  std::atomic<bool> in_use;
  std::atomic<std::size_t> cap;
  Count retries LAYERMEM_GUARDED_BY(counts_mutex), failures LAYERMEM_GUARDED_BY(counts_mutex);
  std::size_t settings_hash LAYERMEM_GUARDED_BY(counts_mutex) = 0;
};
std::array<Device, 128> devices;  // DeviceIndex has 8 bits
std::optional<PinnedCache> pinned_cache LAYERMEM_GUARDED_BY(counts_mutex);

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // its successor is not in every release
/// Each new text of settings resets the others, but leaves expandable segments as they are.
std::string settings() {
  std::string text = caching::CUDAAllocatorConfig::last_allocator_settings();
  if (caching::CUDAAllocatorConfig::expandable_segments() && text.find("expandable_segments") == std::string::npos)
    text += text.empty() ? "expandable_segments:True" : ",expandable_segments:True";
  return text;
}
#pragma GCC diagnostic pop

void report_settings(c10::DeviceIndex device) {
  const Pause pause;
  layermem_on_allocator_settings(cuda(device), settings().c_str());
}

Space use(c10::DeviceIndex device) {
  if (!devices.at(device).in_use.exchange(true)) {
    layermem_add_framework_source(cuda(device), "torch");
    report_settings(device);
  }
  return cuda(device);
}

/// Numbers streams as they first get a segment. The default one is 0.
std::uint32_t number_of_stream(const void* stream) {
  static std::array<std::atomic<const void*>, 4096> streams;
  std::uint32_t number = 0;
  while (stream != nullptr && number < streams.size()) {
    const void* known = nullptr;
    if (streams.at(number++).compare_exchange_strong(known, stream) || known == stream) break;
  }
  return number;
}

/// One half of the id is a count, and the other is 0.
std::uint32_t number_of_pool(const std::pair<unsigned long long, unsigned long long>& id) {
  return static_cast<std::uint32_t>(id.first != 0 ? 2 * id.first - 1 : 2 * id.second);
}

/// Older releases' entries do not name their pool.
template <class Entry>
auto pool_of(const Entry& entry, int /*preferred*/) -> decltype(number_of_pool(entry.mempool_)) {
  return number_of_pool(entry.mempool_);
}
template <class Entry>
std::uint32_t pool_of(const Entry& /*entry*/, long /*otherwise*/) {
  return 0;
}

/// The ledger counts all of a private pool as used. This gives a row to the part that no block has had.
void report_segment(Space space, const void* address, std::size_t bytes, const void* stream, std::uint32_t pool,
                    unsigned flags) {
  layermem_on_segment_alloc_for(space, address, bytes, number_of_stream(stream), pool, flags);
  if (pool != 0) layermem_declare(space, address, bytes, layermem_layer("(private pools)", nullptr), LAYERMEM_OTHER);
}

/// The small pool grows by 2 MiB at a time, and the large one by more.
void report_segment(const caching::TraceEntry& entry) {
  const unsigned flags = (entry.action_ == caching::TraceEntry::SEGMENT_MAP ? LAYERMEM_SEGMENT_EXPANDABLE : 0) |
                         (entry.size_ == std::size_t{2} << 20U ? LAYERMEM_SEGMENT_SMALL : 0);
  report_segment(use(entry.device_), reinterpret_cast<const void*>(entry.addr_), entry.size_, entry.stream_,
                 pool_of(entry, 0), flags);
}

std::size_t capacity_of(c10::DeviceIndex device) {
  const Pause pause;
  return at::cuda::getDeviceProperties(device)->totalGlobalMem;
}

/// That of set_per_process_memory_fraction.
void read_cap(c10::DeviceIndex device) {
  // Older releases leave it as the thread's device. A CUDAGuard would need cudart to be linked.
  const c10::DeviceIndex before = c10::cuda::ExchangeDevice(device);
  const double fraction = caching::getMemoryFraction(device);
  static_cast<void>(c10::cuda::MaybeSetDevice(before));
  const std::size_t cap =
      fraction < 1 ? std::max(1LL, std::llround(fraction * static_cast<double>(capacity_of(device)))) : 0;
  if (devices.at(device).cap.exchange(cap) != cap) layermem_on_allocator_cap(cuda(device), cap);
}

/// The last reading may be from long before a failure, whose entry has the free bytes of that instant.
void read_limits_at_failure(c10::DeviceIndex device, std::size_t free_bytes) try {
  read_cap(device);
  const std::size_t capacity = capacity_of(device);
  layermem_on_capacity(cuda(device), capacity);
  layermem_on_charge(cuda(device), capacity - std::min(free_bytes, capacity));
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the last reading serves
}

/// It runs under the allocator's lock. A block that other streams still use is not free until its free completes.
void on_entry(const caching::TraceEntry& entry) {
  const ReportBlock report = report_block.load(std::memory_order_relaxed);
  if (report == nullptr) return;
  const auto* address = reinterpret_cast<const void*>(entry.addr_);
  switch (entry.action_) {
    case caching::TraceEntry::ALLOC:
      return report(use(entry.device_), address, entry.size_);
    case caching::TraceEntry::FREE_COMPLETED:
      return layermem_on_free(use(entry.device_), address);
    case caching::TraceEntry::SEGMENT_ALLOC:
    case caching::TraceEntry::SEGMENT_MAP:
      return report_segment(entry);
    case caching::TraceEntry::SEGMENT_FREE:
    case caching::TraceEntry::SEGMENT_UNMAP:
      return layermem_on_segment_free(use(entry.device_), address, entry.size_);
    case caching::TraceEntry::OOM:
      read_limits_at_failure(entry.device_, entry.addr_);
      return report(use(entry.device_), nullptr, entry.size_);
    default:
      return;
  }
}

/// The trace has only the sizes that were asked for, and no retries.
void read_counters() try {
  if (report_block == nullptr) return;
  const Lock lock(counts_mutex);
  if (!lock) return;
  if (pinned_cache) pinned_cache->read();
  const Pause pause;
  for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); ++index) {
    Device& device = devices.at(index);
    if (!device.in_use) continue;
    read_cap(index);
    const auto stats = caching::getDeviceStats(index);
    const std::size_t hash = std::hash<std::string>()(settings());
    if (std::exchange(device.settings_hash, hash) != hash) report_settings(index);
    layermem_on_allocator_figure(cuda(index), "rounding_bytes",
                                 stats.active_bytes[0].current - stats.requested_bytes[0].current);
    layermem_on_allocator_figure(cuda(index), "retries", device.retries.update(stats.num_alloc_retries));
    layermem_on_allocator_figure(cuda(index), "out_of_memory_events", device.failures.update(stats.num_ooms));
  }
} catch (const std::exception&) {
  layermem_notice("the counters of PyTorch's CUDA allocator could not be read");
}

/// Returns whether any device has memory already.
bool reset_devices() {
  const Lock lock(counts_mutex);
  if (!lock) throw std::runtime_error("a thread has stalled inside layermem");
  pinned_cache.emplace();
  bool has_memory = false;
  for (c10::DeviceIndex index = 0; index < c10::cuda::device_count(); ++index) {
    const auto stats = caching::getDeviceStats(index);
    Device& device = devices.at(index);
    device.in_use = false;
    device.cap = 0;
    device.settings_hash = 0;
    device.retries = {stats.num_alloc_retries};
    device.failures = {stats.num_ooms};
    has_memory |= stats.reserved_bytes[0].current != 0;
  }
  return has_memory;
}

void adopt_segments() {
  for (const auto& segment : caching::snapshot().segments) {
    const auto* address = reinterpret_cast<const char*>(segment.address);
    const unsigned flags = LAYERMEM_SEGMENT_ADOPTED | (segment.is_expandable ? LAYERMEM_SEGMENT_EXPANDABLE : 0) |
                           (segment.is_large ? 0 : LAYERMEM_SEGMENT_SMALL);
    report_segment(use(segment.device), address, segment.total_size, segment.stream,
                   number_of_pool(segment.owner_private_pool_id), flags);
    for (const auto& block : segment.blocks) {
      if (block.active) layermem_on_alloc(cuda(segment.device), address, block.requested_size);
      address += block.size;
    }
  }
}

/// Empty for the allocator that has a trace.
std::string other_allocator() {
  const char* uncached = std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");
  if (caching::name() != "native") return "the " + caching::name() + " allocator";
  return (uncached != nullptr && *uncached == '1') || !caching::isEnabled() ? "no caching allocator" : "";
}

void follow(ReportBlock report) {
  if (c10::cuda::device_count() == 0) return;
  if (const std::string other = other_allocator(); !other.empty()) {
    return notice("PyTorch uses " + other + ", so its GPU tensors are recorded only with --cupti");
  }
  // Until then, attaching does nothing. It makes no context.
  if (!caching::get()->initialized()) caching::init(c10::cuda::device_count());
  static std::once_flag once;
  std::call_once(once, [] {
    // In a forked child, the allocator's lock may be held by a thread that is not there.
    pthread_atfork(nullptr, nullptr, [] { report_block = nullptr; });
    caching::attachAllocatorTraceTracker(on_entry);
    const layermem_observer observer{sizeof observer, nullptr, read_counters, nullptr, nullptr};
    layermem_add_observer(&observer);
  });
  const bool has_memory = reset_devices();
  report_block = report;
  if (has_memory) adopt_segments();
}

}  // namespace
}  // namespace layermem::libtorch

void layermem_torch_follow_cuda(layermem::libtorch::ReportBlock report) try {
  layermem::libtorch::read_counters();
  layermem::libtorch::report_block = nullptr;
  if (report != nullptr) layermem::libtorch::follow(report);
} catch (const std::exception& error) {
  layermem::notice(std::string("PyTorch's GPU tensors are not recorded: ") + error.what());
}
