// A kept step, decoded into calls, blocks and events. The timeline, the trace and the planner all start from it.
#pragma once

#include "ledger/kept_step.hpp"
#include "support/ranges.hpp"

namespace layermem::analysis {

/// Calls, blocks and events name each other by their places in these lists.
struct StepTrace {
  using Kind = ledger::Change::Kind;

  struct Call {
    LayerId layer{};
    std::optional<Phase> phase{};
    std::size_t parent = 0;
    CallSlot slot{};  // for a replay through a tally
    ThreadId thread{};
    ledger::Time began_ns = 0, ended_ns = 0;  // 0 if it is not in this step, or not known
  };

  /// A block, or a part of one, for as long as it has one owner and role.
  struct Block {
    Bytes bytes = 0;
    LayerId layer{};
    Role role{};
    bool outlives_step = true;
    SiteId site{};  // in the kept step's table
    /// The same for all parts of one block, and in every step. 0 for a layer's sum.
    ledger::Position birth = 0;
    Address address = 0;  // of the whole block, if it lies in a segment and that is known; else 0
  };

  /// When a part of one is freed, it goes, and what is left of it comes at the same event.
  struct Segment {
    SpaceId space{};
    Range range{};
    journal::SegmentUse use{};
    std::size_t made = 0, freed = SIZE_MAX;  // it is there for the events [made, freed)
  };

  struct Event {
    Kind kind{};  // use, reserve, pool, enter, exit or failure
    SpaceId space{};
    Bytes bytes = 0;        // below 0 for a free, which may be of a part of its block
    std::size_t call = 0;   // for a use, the call that made the block, while that is open
    std::size_t block = 0;  // only for a use
  };

  /// A block that a call takes or returns, or the start of an operation in a backward.
  struct Link {
    journal::Link how{};
    std::size_t call = 0;
    std::size_t event = 0;  // the next
    std::optional<std::size_t> block{};
  };

  /// What happens at once: one allocation, free or change of owner, or one edge of a call.
  struct Instant {
    std::size_t end = 0;   // of its events
    std::size_t call = 0;  // in which it happens
  };

  /// The instants [first, end) of a long step, among which only the blocks of a few moments are kept.
  struct Thinned {
    std::size_t first = 0, end = 0;
    std::uint64_t left_out = 0;  // changes
  };

  std::vector<Call> calls{Call{}};  // the first stands for no call
  std::vector<Block> blocks{};
  std::vector<Event> events{};
  std::vector<Instant> instants{};  // the first builds the state at the start of the step
  std::vector<Thinned> thinned{};
  std::vector<Link> links{};
  std::vector<Segment> segments{};  // in order of `made`, which is 0 for those that are older than the step

  [[nodiscard]] std::span<const Event> events_of(std::size_t instant) const {
    return std::span(events).first(instants[instant].end).subspan(instant == 0 ? 0 : instants[instant - 1].end);
  }
};

/// `layers` is how many the rank has. Throws Error if the step makes no sense.
StepTrace trace_of(const ledger::KeptStep& step, std::size_t layers);

}  // namespace layermem::analysis
