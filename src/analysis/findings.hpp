// What in a run deserves the user's attention. Each rule has a file in findings/.
#pragma once

#include "analysis/merged.hpp"

#include <optional>

namespace layermem::analysis {

std::optional<Finding> find_imbalance(const SpaceAcross& space);
std::optional<Finding> find_halo_overhead(const SpaceAcross& space);
std::optional<Finding> find_duplicates(const SpaceAcross& space);
std::optional<Finding> find_dominant_workspace(const SpaceAcross& space);
/// One for each layer and role, on the rank where it grows fastest; the fastest first.
std::vector<Finding> find_leaks(const Merged& merged);
/// One for each kind of space in which requests were tried again or failed, on the rank that had the most.
std::vector<Finding> find_pressure(const Merged& merged);

inline std::vector<Finding> findings(const Merged& merged) {
  std::vector<Finding> found = find_leaks(merged);
  for (Finding& finding : find_pressure(merged)) found.push_back(std::move(finding));
  for (const SpaceAcross* space : merged.spaces_by_peak()) {
    for (const auto rule : {find_imbalance, find_dominant_workspace, find_halo_overhead, find_duplicates}) {
      if (std::optional<Finding> finding = rule(*space)) found.push_back(std::move(*finding));
    }
  }
  return found;
}

}  // namespace layermem::analysis
