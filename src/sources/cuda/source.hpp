// What the files of the CUDA source share. All of its work runs in a Pause.
#pragma once

#include "sources/cuda/allocations.hpp"
#include "sources/cuda/graphs.hpp"
#include "support/back_off.hpp"

#include <layermem/layermem.hpp>

#include <cupti_callbacks.h>

#include <span>
#include <string>
#include <vector>

namespace layermem::gpu {

/// What CUPTI has shown. No CUDA function may be called under its lock, because a callback would wait for it.
struct Seen {
  Allocations allocations;
  Graphs graphs;
  std::map<CUmemoryPool, layermem_space> pools;
  std::map<CUstream, layermem_space> streams;
  std::set<layermem_space> spaces_with_stream_order;
  std::map<CUdevice, BackOff> readings;
};

/// The only way to it. It is false if a thread has stalled with the lock.
class LockedSeen {
 public:
  explicit operator bool() const { return static_cast<bool>(lock_); }
  Seen& operator*() const { return *seen; }
  Seen* operator->() const { return seen; }
  /// For a forked child, which has none of its parent's GPU memory. Another thread may have been changing the tables.
  static void forget() {
    std::construct_at(seen);
    mutex = {};
  }

 private:
  static inline layermem_mutex mutex{};
  static inline Seen* const seen = new Seen;
  Lock lock_{mutex};
};

// calls.cpp

struct DriverCall {
  CUpti_CallbackId id;
  const char* name;
  void (*handle)(Seen&, const CUpti_CallbackData&);
};
std::span<const DriverCall> driver_calls();
void on_resource(Seen& seen, CUpti_CallbackId id, const CUpti_ResourceData& resource);

// arrays.cpp

/// From its shape, as the driver does not say. 0 if it has no memory of its own, or a format that is not known here.
std::size_t estimated_bytes(const CUDA_ARRAY3D_DESCRIPTOR& array, unsigned levels);

// cupti.cpp

struct Subscription {
  bool active = false;
  std::string problem;  // why it is not, or what it misses
};
Subscription subscribe();
/// For callbacks. A null context is the current one.
layermem_space space_of(CUcontext context);

// readings.cpp

/// The devices on which this process has a context. It makes none, and does not initialise the driver.
std::vector<CUdevice> devices_in_use();
/// Reports the device's model and UUID, once.
void introduce(CUdevice device);
/// Reports the device's own figure. Returns whether it could.
bool read_device(CUdevice device);

// nvtx.cpp

void add_nvtx_ranges();

}  // namespace layermem::gpu
