// The described tensors of a predicted rank.
#pragma once

#include "plan/geometry.hpp"
#include "plan/growth.hpp"

namespace layermem::planning {

/// Gives the tensors their sizes at a value of the tag. `ranks` has one rank for each of the growth's values. A tensor
/// that one of those does not describe is left out. Those of `geometry` stay as they are.
void resize_tensors(RankFigures& predicted, std::span<const Rank* const> ranks, const Growth& growth, double value,
                    const Geometry& geometry = {});

/// Gives the geometry's tensors their shapes at a place of the grid.
void reshape_tensors(RankFigures& predicted, const Geometry& geometry, const Place& place);

}  // namespace layermem::planning
