// Tells OpenMP's worker threads from others, without linking to any runtime.
#pragma once

#include "recorder/gate.hpp"
#include "recorder/thread.hpp"

#include <array>
#include <atomic>
#include <utility>

namespace layermem::recorder {

/// omp_get_thread_num of each runtime in the process; null after the last.
inline constinit std::array<std::atomic<int (*)()>, 4> openmp_runtimes{};

/// Looks for runtimes that have been loaded since the last call. It takes the loader's lock, so call it neither from
/// an allocation hook nor with a lock held.
void find_openmp_runtimes();

/// A runtime allocates while it shuts down, and LLVM's crashes if it is asked then.
inline void forget_openmp_runtimes() { openmp_runtimes.front() = nullptr; }

inline bool is_openmp_worker() {
  // A worker stays one: it has the number 0 in a nested region, and between regions.
  for (const auto& runtime : openmp_runtimes) {
    const auto thread_number = runtime.load(std::memory_order_acquire);
    if (thread_number == nullptr || this_thread.openmp_worker) break;
    if (std::cmp_equal(own_tid(), gate.pid.load(std::memory_order_relaxed))) break;  // it may be pausing the runtime
    this_thread.openmp_worker = thread_number() != 0;
  }
  return this_thread.openmp_worker;
}

}  // namespace layermem::recorder
