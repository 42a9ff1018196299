// The running state of the process, behind the public API.
#pragma once

#include "recorder/gate.hpp"
#include "recorder/mutex.hpp"
#include "recorder/registry.hpp"
#include "recorder/session.hpp"
#include "recorder/thread.hpp"
#include "support/launcher.hpp"

#include <ctime>
#include <memory>

namespace layermem::recorder {

/// Call its functions inside OwnWork. Only those that say so throw anything but std::bad_alloc. Where a thread has
/// stalled with a lock, they do without what it guards.
class Recorder {
 public:
  /// It is never destroyed, because hooks run until the process ends.
  static Recorder& instance();

  /// Both throw Error. `inherited` says that the environment asks for it, not the program. False if one is on already.
  bool start(const std::string& directory, bool inherited);
  /// `ended` gets the last windows, even if the profile cannot be written.
  void stop(Ended& ended);
  /// Ends the record where no lock can be had. The file keeps its journal, and reads as finished.
  static void stop_without_locks() noexcept;
  /// Whether a recording has ended in a failure since this was last asked.
  bool gave_up();

  /// Makes this process a rank of its run.
  void participate();
  void set_rank(int rank, int world_size);
  /// `ended` may be null.
  void end_step(Ended* ended);
  /// Reads the host's memory, and records an edge of a window. Returns what `append` does.
  std::uint64_t pass_edge(journal::Kind kind, std::uint32_t window = 0);
  Ended ended_so_far();
  /// Leaves a sign of life in the profile, unless another thread is busy with it.
  void beat();
  /// Records the limits as they are now, and with `charge` the process's own figure.
  void read_host_memory(bool thorough, bool charge);
  /// The process is exiting with a status other than 0. Throws Error.
  void exit_with(int status);
  static journal::Event exit_event(int status);
  bool cancel_free(std::uint8_t space, std::uint64_t address);
  /// Of the recording that is on, or else of the last that finished. Throws Error.
  std::optional<ledger::SavedState> summary(bool with_steps);
  std::string path();
  int rank();

  /// Runs `work` on the session if there is one, and if memory allows.
  void ask(absl::FunctionRef<void(Session&)> work);

  /// Calls `write` with the registry and a function that appends events, while no other thread writes metadata.
  template <class Write>
  void with_metadata(Write&& write) {
    const Guard control(control_);
    if (!control) return gate.ring.lose_event();
    write(registry_, Registry::Append([this](const journal::Event& event) { append(event); }));
  }

  /// Makes room if the ring is full. Returns the position after the event, or 0 if it is not recorded.
  std::uint64_t append(const journal::Event& event);
  /// Ends the recording after a failure, with one line on standard error.
  void give_up(const char* cause) noexcept;

 private:
  Recorder();

  /// Runs `work` on the session if there is one, and gives up if that throws. False if the lock cannot be had.
  template <class Work>
  bool with_session(Work&& work) LAYERMEM_LOCK_RULE(locks_excluded(settling_));
  void give_up_locked(const char* cause) noexcept LAYERMEM_REQUIRES(settling_);
  void before_fork();
  void after_fork_in_parent();
  void after_fork_in_child() LAYERMEM_LOCK_RULE(no_thread_safety_analysis);  // it has one thread
  std::string run_directory(const std::string& directory, const std::optional<Launcher>& launcher)
      LAYERMEM_REQUIRES(control_);

  // A thread that waits for room takes only settling_.
  layermem_mutex control_ LAYERMEM_LOCK_RULE(acquired_before(settling_)){};
  Registry registry_ LAYERMEM_GUARDED_BY(control_);
  std::optional<std::pair<int, int>> rank_ LAYERMEM_GUARDED_BY(control_);
  std::map<std::string, int> uses_of_directory_ LAYERMEM_GUARDED_BY(control_);

  layermem_mutex settling_{};
  std::unique_ptr<Session> session_ LAYERMEM_GUARDED_BY(settling_);
  std::uint64_t next_position_ LAYERMEM_GUARDED_BY(settling_) = 1;
  std::optional<ledger::SavedState> last_summary_ LAYERMEM_GUARDED_BY(settling_);
  std::string last_path_ LAYERMEM_GUARDED_BY(settling_);
  bool gave_up_ LAYERMEM_GUARDED_BY(settling_) = false;
};

/// Its arguments fit in registers, so a hook that ends with it needs no stack.
void record_slowly(std::uint64_t address, std::uint64_t bytes, std::uint64_t stamp);

void beat_slowly(std::int64_t now_ns);

/// For calls and large blocks. With no thread and no signal handler, this is how a profile knows when its process was
/// last alive, and how large it was then.
inline void beat_if_due(std::int64_t now_ns) {
  if (now_ns >= gate.next_beat_ns.load(std::memory_order_relaxed)) [[unlikely]] {
    beat_slowly(now_ns);
  }
}

inline std::int64_t time_on(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

/// The hot path.
[[gnu::always_inline]] inline void record(const journal::Event& event, bool may_use_spare = false) {
  constexpr std::uintptr_t signal_frame = 512;  // every kernel's is larger
  if (this_thread.forking_from == 0) [[likely]] {
    const Inside inside(signal_frame);
    if ((may_use_spare ? gate.ring.try_append_spare(event) : gate.ring.try_append(event)) != 0) [[likely]] {
      return;
    }
  }
  record_slowly(event.address, event.bytes, journal::word_of(event.stamp));
}

}  // namespace layermem::recorder
