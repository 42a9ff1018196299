#include "analysis/merged.hpp"
#include "model/private_pools.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {

/// On the worst rank, one layer's scratch is at least 10% of the peak. Scratch that is part of the peak comes first.
std::optional<Finding> find_dominant_workspace(const SpaceAcross& space) {
  const SpaceFigures& worst = space.worst;
  // A private pool keeps scratch that was freed, so a layer may hold far more than it ever took at once.
  if (worst.peak_bytes == 0 || worst.layers.empty() || rests_on_private_pools(worst)) return std::nullopt;
  for (const bool at_peak : {true, false}) {
    const auto scratch = [&](const LayerFigures& layer) {
      return (at_peak ? layer.at_peak : layer.max)[Role::workspace];
    };
    const LayerFigures& layer = *std::ranges::max_element(worst.layers, {}, scratch);
    const Bytes bytes = scratch(layer);
    // What is undecided at the peak may be this very scratch.
    if (bytes * 10 < worst.peak_bytes || (!at_peak && layer.at_peak[Role::undecided] != 0)) continue;

    Phase phase = std::ranges::max(phases, {}, [&](Phase p) { return layer.phases[p].workspace_bytes; });
    if (at_peak && worst.peak_at && worst.peak_at->layer == layer.name) phase = worst.peak_at->phase.value_or(phase);
    const std::string when = layer.phases[phase].workspace_bytes == 0 ? "" : std::string(" in ") + name_of(phase);
    const std::string share = format_share(bytes, worst.peak_bytes);
    return Finding{"workspace",
                   space.worst_rank,
                   worst.name,
                   layer.name,
                   bytes,
                   absl::StrFormat("%s takes %s of scratch%s, %s", layer.name, format_size(bytes), when,
                                   at_peak ? share + " of the peak."
                                           : "as much as " + share + " of the peak, but at another moment.")};
  }
  return std::nullopt;
}

}  // namespace layermem::analysis
