// Makes a stretch of a long step shorter. What each layer holds stays exact at its two ends, and at each space's
// highest point in it. Nowhere does the result hold more than was held.
#pragma once

#include "ledger/change.hpp"

#include <vector>

namespace layermem::ledger {

enum class Thinness : std::uint8_t {
  whole,
  blocks,  // only the blocks that are live at one of those points, and the calls that made or freed them
  sums,    // only each layer's sums at those points, as blocks with the birth 0
};
constexpr bool is_known(Thinness thinness) { return thinness <= Thinness::sums; }

/// `changes` are all kept ones. Once they have sums, they can only be thinned to sums again.
void thin(std::vector<Change>& changes, Thinness thinness);

}  // namespace layermem::ledger
