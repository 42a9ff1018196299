// Global shapes that no rank knows alone: shards may be uneven, and ranks do not talk to each other.
#include "analysis/merged.hpp"

#include <algorithm>

namespace layermem::analysis {
namespace {

/// The count is 0 unless the tensor says which shard it is.
std::size_t shard_dimensions(const TensorFigures& tensor) {
  return std::min(
      {tensor.shard_counts.size(), tensor.shard_index.size(), tensor.local_shape.size(), tensor.global_shape.size()});
}

void sum(LayerFigures& layer, const SpaceAcross& space) {
  for (TensorFigures& tensor : layer.tensors) {
    for (std::size_t dimension = 0; dimension < shard_dimensions(tensor); ++dimension) {
      const ShardExtents& extents = space.layers.at(layer.name).shard_extents;
      const auto found = extents.find({tensor.name, dimension});
      if (found == extents.end() || std::ssize(found->second) != tensor.shard_counts[dimension]) continue;
      tensor.global_shape[dimension] = 0;
      for (const auto& [index, extent] : found->second) tensor.global_shape[dimension] += extent;
    }
  }
}

}  // namespace

ShardExtents extents_of(const LayerFigures& layer) {
  ShardExtents extents;
  for (const TensorFigures& tensor : layer.tensors) {
    for (std::size_t dimension = 0; dimension < shard_dimensions(tensor); ++dimension) {
      if (tensor.shard_counts[dimension] <= 1) continue;
      extents[{tensor.name, dimension}][tensor.shard_index[dimension]] = tensor.local_shape[dimension];
    }
  }
  return extents;
}

void merge_extents(ShardExtents& into, const ShardExtents& from) {
  for (const auto& [split, shards] : from) {
    for (const auto& [index, extent] : shards) into[split][index] = std::max(into[split][index], extent);
  }
}

std::vector<Shard> first_shards(const SpaceFigures& space) {
  constexpr std::size_t most = 8;
  std::vector<Shard> shards;
  for (const bool with_halo : {true, false}) {
    for (const LayerFigures& layer : space.layers) {
      for (const TensorFigures& tensor : layer.tensors) {
        const bool is_wanted = with_halo ? tensor.halo_bytes != 0 : tensor.local_shape != tensor.global_shape;
        if (is_wanted && shards.size() < most) shards.push_back({layer.name, tensor});
      }
    }
    if (!shards.empty()) break;
  }
  return shards;
}

void sum_global_shapes(Merged& merged) {
  for (auto& [name, space] : merged.spaces) {
    for (LayerFigures& layer : space.worst.layers) sum(layer, space);
    for (auto& [layer_name, layer] : space.layers) sum(layer.figures, space);
  }
}

void sum_global_shapes(RankFigures& rank, const Merged& merged) {
  for (SpaceFigures& space : rank.spaces) {
    for (LayerFigures& layer : space.layers) sum(layer, merged.spaces.at(space.name));
  }
}

}  // namespace layermem::analysis
