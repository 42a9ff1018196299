#include "plan/shapes.hpp"

#include <algorithm>
#include <cmath>

namespace layermem::planning {
namespace {

constexpr int most_halvings = 12;

std::optional<double> extent_at(const Shapes& shapes, std::size_t d, double value) {
  const auto follows = [&](const auto& curve) {
    return std::ranges::all_of(shapes, [&](const auto& seen) {
      return std::abs(curve(seen.first) - static_cast<double>(seen.second[d])) < 1;
    });
  };
  const auto &lowest = *shapes.begin(), &highest = *shapes.rbegin();
  const auto start = static_cast<double>(lowest.second[d]), rise = static_cast<double>(highest.second[d]) - start;
  if (follows([&](double /*at*/) { return start; })) return start;
  for (int halvings = 0; halvings <= most_halvings; ++halvings) {
    const auto pooled = [&](double at) { return std::floor(std::ldexp(at, -halvings)); };
    if (follows(pooled)) return pooled(value);
  }
  const auto line = [&](double at) { return start + rise * (at - lowest.first) / (highest.first - lowest.first); };
  return rise > 0 && follows(line) ? std::optional(line(value)) : std::nullopt;
}

}  // namespace

std::optional<Shape> shape_at(const Shapes& shapes, double value) {
  const std::size_t size = shapes.begin()->second.size();
  if (std::ranges::any_of(shapes, [&](const auto& seen) { return seen.second.size() != size; })) return std::nullopt;
  Shape shape;
  for (std::size_t d = 0; d < size; ++d) {
    const std::optional<double> extent = extent_at(shapes, d, value);
    if (!extent) return std::nullopt;
    shape.push_back(std::llround(std::clamp(*extent, 0.0, 0x1p60)));
  }
  return shapes.contains(value) ? shapes.at(value) : shape;
}

}  // namespace layermem::planning
