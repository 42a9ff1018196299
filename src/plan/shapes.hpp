// How the whole shape of a tensor follows a tag.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace layermem::planning {

using Shape = std::vector<std::int64_t>;
/// By the tag's value.
using Shapes = std::map<double, Shape>;

/// Each extent stays, or is the value halved a few times and rounded down, or rises along a line. Nothing if one does
/// none of these. An extent may come out as 0.
std::optional<Shape> shape_at(const Shapes& shapes, double value);

}  // namespace layermem::planning
