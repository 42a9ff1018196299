// Which ranks died, in what order, and whose death says the most.
#pragma once

#include "analysis/merged.hpp"

namespace layermem::analysis {

/// Not a rank whose record merely ends, as after a full disk.
bool is_known_dead(const RankFigures& rank);

/// It has stopped recording in good order, and exited with a status other than 0.
bool exited_with_error(const RankFigures& rank);

/// By the times of their endings. Where any rank died, one that exited with an error may be why, and is listed too.
std::vector<const RankFigures*> deaths_in_order(const Merged& merged);

/// The failure that a rank did not recover from.
const Failure* fatal_failure(const RankFigures& rank);

/// For a rank that may have been killed with no witness: a limit that it had nearly reached, counting the memory that
/// it had asked for and not yet touched.
std::optional<Limit> limit_that_may_have_killed(const RankFigures& rank);

/// Whether a report should lead with what `a` held rather than `b`. Both have their spaces.
bool says_more(const RankFigures& a, const RankFigures& b);

}  // namespace layermem::analysis
