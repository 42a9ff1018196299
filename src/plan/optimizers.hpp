// Other kinds of optimizer step, and optimizer state that is shared out among ranks.
#pragma once

#include "plan/schedule.hpp"

namespace layermem::planning {

inline constexpr const char *foreach_step = "foreach", *single_step = "single", *fused_step = "fused",
                            *step_in_backward = "in-backward";

// These are empty if it can be done.
std::string why_no_other_step(const Schedule& schedule, const std::string& kind);
std::string why_no_sharding(const Schedule& schedule);

/// An empty `kind` stays as it is, and so does the state with one rank.
void change_optimizer(Schedule& schedule, const std::string& kind, int ranks);

}  // namespace layermem::planning
