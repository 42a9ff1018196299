// Applies all of a plan's what-ifs to each rank and space, and says in the end which found nothing to change.
#pragma once

#include "plan/schedule.hpp"

#include <layermem/report.hpp>

#include <set>

namespace layermem::planning {

/// Of those that change the blocks, which the allocator's settings do not.
bool has_any(const WhatIfs& what_ifs);
/// Without spaces around its words. Throws Error if a value makes no sense.
WhatIfs checked(WhatIfs what_ifs);

/// Those with a forward that any of the patterns matches, in the model's order.
std::vector<LayerId> layers_matching(const Schedule& schedule, std::span<const std::string> patterns);

/// A rank of a pipeline, or a GPU job's host, may have nothing that a what-if changes.
class Outcomes {
 public:
  /// Throws Error if a layer that matches cannot be checkpointed.
  void apply(const WhatIfs& what_ifs, Schedule& schedule);
  /// Throws Error if a what-if applied nowhere.
  void require_applied(const WhatIfs& what_ifs) const;

 private:
  /// Returns whether it applies.
  bool note(const std::string& option, const std::string& why_not, const Schedule& schedule);

  std::set<std::string> applied_, layers_;
  std::map<std::string, std::string> refusals_;  // by option
};

Schedule changed(Schedule schedule, const WhatIfs& what_ifs);

}  // namespace layermem::planning
