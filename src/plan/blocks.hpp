// Kept steps of one space, as blocks that can be given other sizes.
#pragma once

#include "plan/placement.hpp"

#include <compare>
#include <memory>

namespace layermem::planning {

/// The blocks that can be each other's counterparts in two runs.
struct GroupKey {
  int step = 0;           // 0 or 1, among those that were taken
  bool is_older = false;  // than the step
  std::string layer;
  std::optional<Phase> phase;
  Role role{};

  auto operator<=>(const GroupKey&) const = default;
};

struct Group {
  std::vector<std::size_t> blocks;  // in order of birth
  Bytes live = 0, high = 0;
  std::size_t high_at = 0;                   // the event
  std::size_t count = 0, count_at_high = 0;  // of live blocks
};

/// A block, or a part of one, for as long as it has one owner and role.
struct Block {
  Bytes bytes = 0;
  LayerId layer{};
  std::size_t born = 0, freed = SIZE_MAX;  // events; it may be freed in parts, and this is the last
  bool outlives_step = true;
  Placement placed{};
  bool is_one_off = false;  // scratch that only step 1 takes
};

inline constexpr std::size_t no_block = SIZE_MAX;

struct Event {
  ledger::Change change;  // `use`, `enter`, `exit`, `link`, `segment` where the cache is emptied, or `stop` for the end
                          // of a step; its space is the host, and its positions are events
  std::size_t block = no_block;
};

struct StepFacts {
  std::size_t first_event = 0;  // after those that build its start
  double seconds = 0;
  bool has_torn_passes = false;  // thinning has taken a forward or a backward, and left the other
  std::shared_ptr<const SiteTable> sites{};
  std::uint64_t number = 0;
  bool is_whole = true;
  std::vector<analysis::StepTrace::Segment> older_segments{};
};

struct Blocks {
  std::vector<Event> events;
  std::vector<Block> blocks;
  std::map<GroupKey, Group> groups;
  std::vector<Bytes> layer_highs, activation_highs;  // by id
  std::vector<double> thinned_edges;                 // of each step, as shares of all its changes
  std::vector<Bytes> peaks, most_activations;        // of each step
  std::vector<StepFacts> steps;
  bool lacks_trials = false;  // of a tuner in step 1. They take only what is free, so no replay has them.
};

/// The steps follow each other: what is left of one is let go, and the next builds its own start.
/// `as_later` has step 1 stand for the next, which starts with the optimizer's state. Throws Error if a step makes no
/// sense.
Blocks blocks_of(const SpaceFigures& space, std::span<const ledger::KeptStep* const> steps, bool as_later = false);

/// The same for all kept steps, of which the first `whole` ended. If the last has the request that the job died of, it
/// ends with that block, and the latest whole step follows again for the rest of it.
Blocks blocks_of_every_step(const SpaceFigures& space, std::span<const ledger::KeptStep> steps, std::uint64_t whole,
                            const Failure* fatal);

/// The peak that `blocks` should reach, if their steps stand for the run.
Bytes peak_to_replay(const SpaceFigures& space, const Blocks& blocks);

}  // namespace layermem::planning
