// What the recorder knows of the calling thread.
#pragma once

#include <poll.h>
#include <pthread.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>

namespace layermem::recorder {

struct Thread {
  std::uint32_t pauses = 0;  // asked for through the API
  // Inside layermem. A hook that sees this was called by layermem's own allocation, or by a signal handler.
  std::uint32_t inside = 0;
  std::uintptr_t stack_floor = 0;  // while inside: any such hook has its frame below this
  std::uint32_t id = 0;            // 0 until it enters a layer
  std::uint32_t tid = 0;           // the kernel's; 0 until it is needed
  std::uint32_t site = 0;          // of the blocks that it makes
  pid_t forking_from = 0;          // its process, while fork's handlers run
  std::uint64_t calls = 0;
  bool openmp_worker = false;
};

// Initial-exec, because the other models may call malloc on a thread's first access.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local Thread this_thread;

std::uint32_t own_tid();

/// Of the function that this is inlined into.
[[gnu::always_inline]] inline std::uintptr_t stack_frame() {
  return reinterpret_cast<std::uintptr_t>(__builtin_dwarf_cfa());
}

/// While it lives, every hook ignores this thread: one that waited for it, from a signal handler, would wait for ever.
class Inside {
 public:
  /// `gap` is how far below this frame the next hook's lies at least.
  [[gnu::always_inline]] explicit Inside(std::uintptr_t gap = 0) {
    if (this_thread.inside == 0) this_thread.stack_floor = stack_frame() - gap;
    std::atomic_signal_fence(std::memory_order_seq_cst);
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

/// For work that a handler's longjmp would leave half done, perhaps inside malloc. Signals wait for it, if this is the
/// only thread. With more, they would go to another, or a collector would wait for this one while it waits for a thread
/// that is parked. Then only the alarm waits, if no other thread takes it.
class HeldSignals {
 public:
  HeldSignals();
  ~HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;

 private:
  sigset_t before_{};
  bool holds_ = false;
};

/// Own work that changes the recording.
class RecorderWork {
 public:
  RecorderWork();

 private:
  HeldSignals signals_;
  OwnWork own_;
};

template <class Work>
[[gnu::noinline]] void in_own_frame(Work& work) {
  work();
}

/// An asynchronous cancel unwinds from any instruction, and aborts the job in a function that has a destructor to run,
/// a `catch`, or a call that `noexcept` must guard. So the frequent hooks have none of those, and do all else in here.
template <class Work>
void with_cancel_deferred(Work&& work) {
  int type = 0;
  pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &type);
  // A cancel whose signal is on its way would strike in glibc's next system call, even if disabled. So that is here.
  if (type == PTHREAD_CANCEL_ASYNCHRONOUS) poll(nullptr, 0, 0);
  in_own_frame(work);
  pthread_setcanceltype(type, nullptr);
}

/// For a thread that is inside by its count. Returns whether a longjmp has in fact taken it out, and then mends that.
bool has_jumped_out(std::uintptr_t frame) noexcept;

/// As far as the thread's mask shows it. A handler may have interrupted malloc.
bool is_in_signal_handler() noexcept;

/// Mends what has_jumped_out does, for the malloc source's hooks.
void notice_jump_out_of_malloc() noexcept;

/// Other libraries' handlers may run in a forked child before layermem's, and not every kernel zeroes the gate there.
void close_gate_if_forked() noexcept;

}  // namespace layermem::recorder
