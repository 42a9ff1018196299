// What the recorder knows of the calling thread.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace layermem::recorder {

struct Thread {
  std::uint32_t pauses = 0;  // asked for through the API
  // Inside layermem. A hook that sees this was called by layermem's own allocation, or by a signal handler.
  std::uint32_t inside = 0;
  std::uint32_t id = 0;  // 0 until it enters a layer
  std::uint64_t calls = 0;
  bool openmp_worker = false;
};

// Initial-exec, because the other models may call malloc on a thread's first access.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Thread this_thread;

/// While it lives, every hook ignores this thread: one that waited for it, from a signal handler, would wait for ever.
class Inside {
 public:
  Inside() {
    ++this_thread.inside;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ~Inside() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --this_thread.inside;
  }
  Inside(const Inside&) = delete;
  Inside& operator=(const Inside&) = delete;
};

/// For layermem's own work on a thread of the job: it is not recorded, keeps errno, and cannot be cancelled.
class OwnWork : Inside {
 public:
  OwnWork() { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  ~OwnWork() {
    pthread_setcancelstate(cancel_state_, nullptr);
    errno = errno_;
  }

 private:
  int errno_ = errno;
  int cancel_state_ = 0;
};

}  // namespace layermem::recorder
