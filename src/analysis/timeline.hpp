// Memory through a kept step. The ledger has decided every owner and role, so this only adds its changes up.
#pragma once

#include "analysis/merged.hpp"

namespace layermem::analysis {

/// What happens at once: one allocation, free or change of owner, or one edge of a call.
struct Instant {
  std::size_t end = 0;  // of its changes
  ledger::LayerId layer = 0;
  std::optional<Phase> phase{};
};

/// The first instant builds the state at the start of the step.
struct Replay {
  std::vector<ledger::Change> changes;
  std::vector<Instant> instants;

  [[nodiscard]] std::span<const ledger::Change> changes_of(std::size_t instant) const;
};

/// All of a step's changes, and how many of them build its start. Both throw Error if the step makes no sense.
std::pair<std::vector<ledger::Change>, std::size_t> checked_changes(const ledger::KeptStep& step, std::size_t layers);
Replay replay_of(const Detail& detail, const ledger::KeptStep& step);

struct Shift {
  ledger::LayerId layer = 0;
  Role role{};
  Bytes bytes = 0;
};

/// One real moment.
struct Frame {
  std::size_t ordinal = 0;  // among the moments at which the space changed; 0 is the start
  Instant instant;
  Bytes used = 0, reserved = 0;
  bool is_last_failure = false;
  std::vector<Shift> shifts{};  // since the frame before
};

/// Every moment of one space, or if they have more than about `most_shifts`, the highest and the last of each stretch.
/// The last request that failed is a moment too.
std::vector<Frame> frames_of(const Replay& replay, const std::string& space, std::size_t most_shifts);

}  // namespace layermem::analysis
