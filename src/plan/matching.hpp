// Pairs the blocks of one group in two runs: in order, with gaps.
#pragma once

#include <layermem/figures.hpp>

#include <span>

namespace layermem::planning {

/// How one run's sizes may differ from the base's.
struct Likeness {
  double ratio = 1;  // of the value that was varied
  double slack = 1;  // a factor, beyond constant and cubic growth, that still counts as the same block
  double whole = 1;  // of tensors that are not split, where `ratio` is that of the shards
};

/// For each of `base`, its place in `other`. Blocks that are equal, or scaled by a whole power of the ratio, pair
/// first. One that changed too much to be the same block pairs with none.
std::vector<std::optional<std::size_t>> match(std::span<const Bytes> base, std::span<const Bytes> other,
                                              Likeness likeness);

}  // namespace layermem::planning
