// Global shapes that no rank knows alone: shards may be uneven, and ranks do not talk to each other.
#pragma once

#include "analysis/merged.hpp"

namespace layermem::analysis {

ShardExtents extents_of(const LayerFigures& layer);
void merge_extents(ShardExtents& into, const ShardExtents& from);

/// The first few tensors that have a halo, or else that are split, in the model's order.
std::vector<Shard> first_shards(const SpaceFigures& space);

/// Sets each global extent whose shards are all there to their sum.
void sum_global_shapes(Merged& merged);
void sum_global_shapes(RankFigures& rank, const Merged& merged);

}  // namespace layermem::analysis
