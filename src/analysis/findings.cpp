// What in a run deserves the user's attention. Each rule has a file in findings/, and is listed here.
#include "analysis/summary.hpp"

namespace layermem::analysis {

using RuleForRun = std::vector<Finding>(const Merged&);
RuleForRun find_leaks, find_pressure;
constexpr std::array rules_for_run{find_leaks, find_pressure};

using RuleForSpace = std::optional<Finding>(const SpaceAcross&);
RuleForSpace find_imbalance, find_dominant_workspace, find_halo_overhead, find_duplicates;
constexpr std::array rules_for_space{find_imbalance, find_dominant_workspace, find_halo_overhead, find_duplicates};

std::vector<Finding> findings_of(const Merged& merged, std::span<const SpaceAcross* const> spaces) {
  std::vector<Finding> found;
  for (const auto rule : rules_for_run) std::ranges::move(rule(merged), std::back_inserter(found));
  for (const SpaceAcross* space : spaces) {
    for (const auto rule : rules_for_space) {
      std::optional<Finding> finding = rule(*space);
      if (!finding) continue;
      finding->space = own_name(merged, finding->rank, finding->space);
      found.push_back(std::move(*finding));
    }
  }
  return found;
}

}  // namespace layermem::analysis
