// Step 1 of a space's worst rank, beside a later one.
#pragma once

#include "analysis/merged.hpp"
#include "analysis/step_trace.hpp"

namespace layermem::analysis {

struct EarlyAndLate {
  const Detail& detail;
  const std::string& space_name;  // on that rank
  SpaceId space;
  const SiteTable &first_sites, &later_sites;
  StepTrace first, later;  // the latest that has ended
};

/// Nothing unless both are kept, and make sense.
std::optional<EarlyAndLate> early_and_late(const Merged& merged, const SpaceAcross& across);

}  // namespace layermem::analysis
