// Pools that only a CUDA graph, or whoever made them, may use.
#pragma once

#include <layermem/figures.hpp>

namespace layermem {

inline constexpr const char* private_pools_layer = "(private pools)";
/// Among a space's figures of the allocator.
inline constexpr const char* private_pool_figure = "private_pool_bytes";

inline Bytes most_in_private_pools(const SpaceFigures& space) {
  const auto held = space.allocator.find(private_pool_figure);
  return held == space.allocator.end() ? 0 : held->second;
}

/// Whether they had over a tenth of its peak. What they hold does not follow their blocks' sizes or lifetimes.
inline bool rests_on_private_pools(const SpaceFigures& space) {
  return most_in_private_pools(space) > space.peak_bytes / 10;
}

}  // namespace layermem
