// One recording: it moves events from the ring through the ledger into the profile. Not thread-safe.
#pragma once

#include "journal/ring.hpp"
#include "ledger/ledger.hpp"
#include "profile/writer.hpp"

#include <chrono>

namespace layermem::recorder {

/// Functions throw Error or std::bad_alloc, after which the session must be given up.
class Session {
 public:
  /// Opens `ring` at `position`.
  Session(journal::Ring& ring, std::uint64_t position, ledger::Ledger ledger, const std::string& directory,
          const profile::Identity& identity, std::uint64_t journal_events);

  profile::Writer& file() { return file_; }

  /// `end` is the position after an end of step.
  void end_step(std::uint64_t end);
  void make_room();
  /// False if there is no such free, or if it has been settled.
  bool cancel_free(std::uint8_t space, std::uint64_t address);

  /// With the events that are not yet settled, which stay so.
  [[nodiscard]] RankFigures figures() const;
  /// For a closed ring whose last event is before `end`.
  RankFigures finish(std::uint64_t end);

 private:
  void settle(std::uint64_t end);
  void checkpoint();
  [[nodiscard]] RankFigures identified(RankFigures figures) const;

  journal::Ring& ring_;
  ledger::Ledger ledger_;
  profile::Writer file_;
  // checkpointed_ <= settled_ <= the ring's head. A step's end settles in memory only: the file keeps the events since
  // its checkpoint, so a new checkpoint is needed just once in each turn of the ring.
  std::uint64_t checkpointed_, settled_;
  std::chrono::steady_clock::time_point next_checkpoint_;  // for a file that cannot hold the journal
};

}  // namespace layermem::recorder
