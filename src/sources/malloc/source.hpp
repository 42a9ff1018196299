// What the hooks of the malloc source share. They know only layermem's public API.
#pragma once

#include <layermem/source.h>

#include <atomic>
#include <cstddef>
#include <functional>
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

// The linker's names for the start of this library, and the end of its code.
extern const char library_begin[] asm("__ehdr_start") __attribute__((visibility("hidden")));
extern const char library_end[] asm("__etext") __attribute__((visibility("hidden")));

/// Who called the operator new that is running. It is set before each call that one makes, and read only after such.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local const void* caller_of_new = nullptr;

/// Who called the hook that this is inlined into, or else the operator new that called it.
[[gnu::always_inline]] inline const void* own_caller() {
  const void* const caller = __builtin_return_address(0);
  const std::less<const void*> before;
  return before(caller, library_begin) || before(library_end, caller) ? caller : caller_of_new;
}

/// Makes the table of mappings safe across fork.
void prepare_mappings();

}  // namespace layermem::malloc_source
