// What the recorder knows of the calling thread.
#pragma once

#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <cstdint>

namespace layermem::recorder {

struct Thread {
  std::uint32_t pauses = 0;
  std::uint32_t id = 0;  // 0 until it enters a layer
  std::uint64_t calls = 0;
  bool openmp_worker = false;
};

// Initial-exec, because the other models may call malloc on a thread's first access.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Thread this_thread;

/// While it lives, the allocation hooks ignore this thread, in signal handlers too.
class Paused {
 public:
  Paused() {
    ++this_thread.pauses;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  ~Paused() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --this_thread.pauses;
  }
  Paused(const Paused&) = delete;
  Paused& operator=(const Paused&) = delete;
};

/// For layermem's own work on a thread of the job: it is not recorded, keeps errno, and cannot be cancelled.
class OwnWork : Paused {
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
