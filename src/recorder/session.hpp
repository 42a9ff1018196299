// One recording: it moves events from the ring through the ledger into the profile. Not thread-safe.
#pragma once

#include "journal/ring.hpp"
#include "ledger/ledger.hpp"
#include "profile/writer.hpp"
#include "recorder/host_memory.hpp"
#include "recorder/host_parts.hpp"

#include <chrono>

namespace layermem::recorder {

/// The windows that have ended, for loggers.
struct Ended {
  int rank = 0, world_size = 0;
  std::vector<MetricFigures> metrics{};
  std::uint64_t discards = 0;  // windows of different counts have their metrics in different places
  std::deque<ledger::EndedWindow> windows{};
};

/// Functions throw Error or std::bad_alloc, after which the session must be given up.
class Session {
 public:
  /// Opens `ring` at `position`. `metadata` holds from before the first event.
  Session(journal::Ring& ring, std::uint64_t position, ledger::Ledger ledger, std::vector<journal::Event> metadata,
          const std::string& directory, const profile::Identity& identity, std::uint64_t journal_events);

  profile::Writer& file() { return file_; }
  HostMemory& host_memory() { return host_memory_; }
  HostParts& host_parts() { return host_parts_; }
  /// Reads the host's memory, and leaves that in the file as a sign of life. It neither allocates nor fails.
  void beat(bool thorough) { file_.set_heartbeat(host_memory_.read(thorough)); }

  /// `end` is the position after an end of step. `ended` may be null.
  void end_step(std::uint64_t end, Ended* ended);
  void make_room();
  /// False if there is no such free, or if it has been settled.
  bool cancel_free(std::uint8_t space, std::uint64_t address);

  /// If the last step has shown a new leak: how much of it is untracked.
  std::optional<Bytes> take_new_leak() { return std::exchange(new_leak_, std::nullopt); }
  /// Calls `work` with a ledger that has all events so far. Those that are not yet settled stay so.
  void with_settled(absl::FunctionRef<void(ledger::Ledger&)> work);
  /// Without progress, and with the events that are not yet settled, which stay so.
  ledger::SavedState summary(bool with_steps);
  Ended ended_so_far();
  /// For a closed ring whose last event is before `end`. Nothing if there is no memory to settle it in; the file then
  /// keeps its journal, and reads the same.
  std::optional<ledger::SavedState> finish(std::uint64_t end, Ended& ended);

 private:
  ledger::Ledger& prepared(std::vector<journal::Event> metadata);
  ledger::Ledger& ledger();
  void drop_ledger();
  void settle(std::uint64_t end);
  bool may_publish();
  void save(bool publish);
  void warn_of_narrowing();
  void note_new_leak();
  void warn_of_leaks(bool at_stop);
  void warn_of_pressure();
  ledger::Ledger settled_copy();
  [[nodiscard]] Ended take_ended(ledger::WindowTally& windows) const;
  [[nodiscard]] RankFigures identified(RankFigures figures) const;

  journal::Ring& ring_;
  HostMemory host_memory_;
  HostParts host_parts_;
  // When the job has taken all memory, the ledger is dropped and the journal goes on, so that the profile shows what
  // happened next. It is rebuilt from the file once the journal is full.
  std::optional<ledger::Ledger> ledger_;
  profile::Writer file_;
  // saved_ <= settled_ <= the ring's head. A step's end settles in memory only: the file keeps the events since
  // its saved state, so a new saved state is needed just once in each turn of the ring.
  std::uint64_t saved_, settled_;
  std::chrono::steady_clock::time_point published_until_;  // for a profile that does not hold the journal
  std::optional<Bytes> new_leak_;
  bool warned_of_leak_ = false, warned_of_narrowing_ = false, warned_of_pressure_ = false;
};

}  // namespace layermem::recorder
