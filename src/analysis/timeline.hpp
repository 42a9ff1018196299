// Memory through a kept step. The ledger has decided every owner and role, so this only adds its changes up.
#pragma once

#include "analysis/step_trace.hpp"

namespace layermem::analysis {

struct Shift {
  LayerId layer{};
  Role role{};
  Bytes bytes = 0;
  SiteId site{};
  std::int64_t blocks = 0;
};

/// One real moment.
struct Frame {
  std::size_t ordinal = 0;  // among the moments at which the space changed; 0 is the start
  StepTrace::Instant instant;
  Bytes used = 0, reserved = 0;
  bool is_last_failure = false;
  bool is_thinned = false;  // the profile lacks some of the blocks around it
  Bytes failed_bytes = 0;
  std::vector<Shift> shifts{};  // since the frame before
};

/// Every moment of one space, or if they have more than about `most_shifts`, the highest and the last of each stretch.
/// The last request that failed is a moment too.
std::vector<Frame> frames_of(const StepTrace& trace, const std::string& space, std::size_t most_shifts);

}  // namespace layermem::analysis
