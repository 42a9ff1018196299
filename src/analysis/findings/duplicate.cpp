#include "analysis/merged.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

namespace layermem::analysis {

/// Padded copies whose originals stay live cost far more than their halos. It names the layer with the largest.
std::optional<Finding> find_duplicates(const SpaceAcross& space) {
  Bytes duplicates = 0, halos = 0, largest = 0;
  std::string layer_of_largest;
  for (const LayerFigures& layer : space.worst.layers) {
    for (const TensorFigures& tensor : layer.tensors) {
      halos += tensor.halo_bytes;
      duplicates += tensor.duplicate_bytes;
      if (tensor.duplicate_bytes <= largest) continue;
      largest = tensor.duplicate_bytes;
      layer_of_largest = layer.name;
    }
  }
  if (duplicates == 0) return std::nullopt;
  return Finding{"duplicate",
                 space.worst_rank,
                 space.worst.name,
                 layer_of_largest,
                 duplicates,
                 absl::StrFormat("Padded copies repeat %s of inputs that stay live, beside %s of halos, on rank %d. "
                                 "The most is in %s.",
                                 format_size(duplicates), format_size(halos), space.worst_rank, layer_of_largest)};
}

}  // namespace layermem::analysis
