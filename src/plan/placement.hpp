// What a kept step says of an allocator: where its blocks lay, and when the job emptied its cache.
#pragma once

#include "analysis/step_trace.hpp"

namespace layermem::planning {

struct Placement {
  enum Kind : std::uint8_t {
    served,  // by the allocator's own pools
    held,    // in a private pool, all of which counts as used
    beside,  // by another allocator
    sum,     // of many blocks, in a long step
  };

  Kind kind = beside;
  std::uint32_t stream = 0;
  Address address = 0;
  ledger::Position birth = 0;  // in the run, so it is the same in every step
  bool is_older = false;       // than the step, or than the recording
  bool is_part = false;        // of a block that has others, or that is freed in parts
  bool was_refused = false;    // the job died of it, and its stream is a guess
};

struct StepLayout {
  std::vector<Placement> blocks{};
  std::vector<analysis::StepTrace::Segment> older{};  // by address, and without those of private pools
};

StepLayout layout_of(const analysis::StepTrace& trace, SpaceId space);

/// By event, whether the job emptied the cache there. The allocator does the same by itself, before it reserves more
/// than `room`; that is left out.
std::vector<bool> emptyings_in(const analysis::StepTrace& trace, SpaceId space, Bytes room);

}  // namespace layermem::planning
