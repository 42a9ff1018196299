#include "analysis/merged.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

namespace layermem::analysis {

/// Of the tensors that are at least 20% halo, the one with the most bytes of it.
std::optional<Finding> find_halo_overhead(const SpaceAcross& space) {
  std::optional<Finding> finding;
  for (const LayerAcross* layer : space.in_model_order()) {
    for (const TensorFigures& tensor : layer->figures.tensors) {
      if (!tensor.measured || tensor.halo_bytes * 5 < tensor.bytes ||
          tensor.halo_bytes <= (finding ? finding->bytes : 0))
        continue;
      finding = {"halo",
                 layer->rank,
                 space.worst.name,
                 layer->figures.name,
                 tensor.halo_bytes,
                 absl::StrFormat("%s %s is %s halo, %s on rank %d. A finer split raises that share.",
                                 layer->figures.name, tensor.name, format_share(tensor.halo_bytes, tensor.bytes),
                                 format_size(tensor.halo_bytes), layer->rank)};
    }
  }
  return finding;
}

}  // namespace layermem::analysis
