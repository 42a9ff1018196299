// What the hooks of the malloc source share. They know only layermem's public API.
#pragma once

#include <layermem/source.h>

#include <atomic>
#include <cstddef>
#include <limits>

#define LAYERMEM_HOOK extern "C" __attribute__((visibility("default")))

namespace layermem::malloc_source {

inline constexpr std::size_t off = std::numeric_limits<std::size_t>::max();

/// `off` until the library's constructor has run, which is after the core's.
inline constinit std::atomic<std::size_t> min_block = off;

// Initial-exec, because the other models may call malloc on a thread's first access.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local unsigned open_hooks = 0;

/// Marks the thread as inside a hook, so that the calls which the real allocator makes itself are passed through.
/// It has no members: each register that a hook saves is a store, which queues behind the allocator's cache misses.
class Hook {
 public:
  Hook() {
    ++open_hooks;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ~Hook() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --open_hooks;
  }
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;

  [[nodiscard]] bool reports() const { return open_hooks == 1 && least() != off; }
  [[nodiscard]] std::size_t least() const { return min_block.load(std::memory_order_relaxed); }
};

/// Makes the table of mappings safe across fork.
void prepare_mappings();

}  // namespace layermem::malloc_source
