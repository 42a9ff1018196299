#include "recorder/mutex.hpp"

#include "recorder/gate.hpp"
#include "recorder/thread.hpp"
#include "support/proc.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <utility>

namespace layermem::recorder {
namespace {

// A mutex's state is 0, or its holder's thread id with these.
constexpr std::uint32_t has_waiters = 1U << 31U, has_stalled = 1U << 30U;

/// Waits are counted in ticks and not by the clock, so that a job which is suspended as a whole loses nothing.
constexpr int most_ticks = 400, most_idle_ticks = 40;

/// Counts the times that a waiter saw its holder at work, because a holder may itself be waiting for another.
constinit std::atomic<std::uint64_t> signs_of_work = 0;

/// Whether it is in a system call that waits for somebody else. One that waits for a disk is at work.
bool is_asleep(std::uint32_t tid) {
  constexpr std::array waits{
#ifdef SYS_pause
      SYS_pause, SYS_poll,  SYS_select,   SYS_nanosleep,
#endif
      SYS_futex, SYS_ppoll, SYS_pselect6, SYS_clock_nanosleep, SYS_rt_sigsuspend, SYS_rt_sigtimedwait, SYS_read};
  std::array<char, 32> path{"/proc/self/task/"};
  std::to_chars(std::ranges::find(path, '\0'), path.end(), tid);
  const std::optional<std::uint64_t> call = KernelFile(path.data(), "/syscall").number_at(0);
  return std::ranges::any_of(waits, [&](std::uint64_t wait) { return call == wait; });
}

/// Returns whether a whole tick passed with no change.
bool wait_a_tick(layermem_mutex& mutex, std::uint32_t state) {
  const std::uint64_t end_ns = monotonic_ns() + (gate.ring.has_stalled() ? 125'000 : 50'000'000);
  const timespec end{static_cast<time_t>(end_ns / 1'000'000'000), static_cast<long>(end_ns % 1'000'000'000)};
  while (syscall(SYS_futex, &mutex.state, FUTEX_WAIT_BITSET_PRIVATE, state, &end, nullptr, FUTEX_BITSET_MATCH_ANY)) {
    if (errno != EINTR) return errno == ETIMEDOUT;
  }
  return false;
}

bool wait_for(layermem_mutex& mutex) {
  const std::atomic_ref state(mutex.state);
  std::uint32_t last_holder = 0;
  std::uint64_t last_work = 0;
  for (int ticks = 0, idle_ticks = 0;;) {
    std::uint32_t seen = 0;
    if (state.compare_exchange_strong(seen, own_tid() | has_waiters, std::memory_order_acquire)) return true;
    const std::uint32_t holder = seen & ~has_waiters;
    if (holder == own_tid() || (seen & has_stalled) != 0) return false;
    if (std::exchange(last_holder, holder) != holder) ticks = idle_ticks = 0;
    if (ticks >= most_ticks || idle_ticks >= most_idle_ticks) {
      gate.ring.record_stall();
      if (state.compare_exchange_strong(seen, seen | has_stalled)) return false;
    } else if (state.compare_exchange_strong(seen, seen | has_waiters) && wait_a_tick(mutex, seen | has_waiters)) {
      const bool has_ended = syscall(SYS_tgkill, getpid(), holder, 0) != 0 && errno == ESRCH;
      const std::uint64_t work = is_asleep(holder) ? signs_of_work.load() : ++signs_of_work;
      idle_ticks = std::exchange(last_work, work) == work ? idle_ticks + 1 : 0;
      ticks = has_ended ? most_ticks : ticks + 1;
    }
  }
}

}  // namespace

bool try_lock(layermem_mutex& mutex) noexcept {
  std::uint32_t free = 0;
  return std::atomic_ref(mutex.state).compare_exchange_strong(free, own_tid(), std::memory_order_acquire);
}

bool lock(layermem_mutex& mutex) noexcept {
  if (try_lock(mutex)) return true;
  const OwnWork own;
  return wait_for(mutex);
}

void unlock(layermem_mutex& mutex) noexcept {
  if ((std::atomic_ref(mutex.state).exchange(0, std::memory_order_release) & has_waiters) != 0) {
    syscall(SYS_futex, &mutex.state, FUTEX_WAKE_PRIVATE, 1);
  }
}

}  // namespace layermem::recorder
