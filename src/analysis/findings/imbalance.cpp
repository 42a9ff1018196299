#include "analysis/merged.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

namespace layermem::analysis {

/// The worst rank's peak is at least 10% above the mean, which is what an even split would give each rank.
std::optional<Finding> find_imbalance(const SpaceAcross& space) {
  const Spread peaks = spread_of(space.peaks);
  const Bytes excess = peaks.max - peaks.mean;
  if (excess == 0 || excess * 10 < peaks.mean) return std::nullopt;

  Finding finding{"imbalance",
                  space.worst_rank,
                  space.worst.name,
                  "",
                  excess,
                  absl::StrFormat("Rank %d peaks at %s, %s above the mean of the ranks.", space.worst_rank,
                                  format_size(peaks.max), format_share(excess, peaks.mean))};
  Bytes most = 0;
  for (const LayerFigures& layer : space.worst.layers) {
    const std::vector<Bytes>& maxima = space.layers.at(layer.name).max_bytes;
    // A rank without the layer holds none of it.
    const Bytes mean = std::accumulate(maxima.begin(), maxima.end(), Bytes{0}) / std::ssize(space.peaks);
    if (layer.max_bytes - mean > most) {
      most = layer.max_bytes - mean;
      finding.layer = layer.name;
    }
  }
  if (most > 0) absl::StrAppendFormat(&finding.message, " %s differs most, by %s.", finding.layer, format_size(most));
  return finding;
}

}  // namespace layermem::analysis
