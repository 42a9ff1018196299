#include "plan/growth.hpp"

#include <bit>

namespace layermem::planning {
namespace {

/// The features are the powers 0 to 3 of the value, as a ratio to the base's, and then its inverse. A set of them is a
/// mask of bits.
using Powers = unsigned;
constexpr std::size_t inverse = Growth::feature_count - 1;
constexpr Powers line = 0b0011;
/// The fewest terms first, and then the lowest powers.
constexpr std::array<Powers, 16> exact_curves{0b0001, 0b0010, 0b0100, 0b1000, 1U << inverse, line,   0b0110, 0b0101,
                                              0b1100, 0b1010, 0b1001, 0b0111, 0b1110,        0b1101, 0b1011, 0b1111};
constexpr std::array<Powers, 4> close_curves{line, 0b0111, 0b1110, 0b1111};

constexpr const char* too_steep = "steeper than a line: add a third run";
constexpr const char* unchecked_curve = "a curve that no run checks: add one";
constexpr const char* follows_no_curve = "follows no curve";

struct Point {
  double ratio, bytes;
};
using Points = absl::InlinedVector<Point, 4>;

double power_of(double ratio, std::size_t feature) {
  return std::array{1.0, ratio, ratio * ratio, ratio * ratio * ratio, 1 / ratio}.at(feature);
}

/// The highest value first.
Points points_of(const std::vector<double>& values, const Sizes& sizes) {
  Points points;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (const auto size = sizes[i]) points.push_back({values[i] / values.front(), static_cast<double>(*size)});
  }
  std::ranges::sort(points, std::greater(), &Point::ratio);
  return points;
}

/// Through as many of the first points as it has terms. Powers of distinct positive numbers need no pivoting.
Rule through(const Points& points, Powers powers) {
  Rule rule;
  for (std::size_t feature = 0; feature <= inverse; ++feature) {
    if ((powers >> feature & 1U) != 0) rule.terms.emplace_back(feature, 0);
  }
  const std::size_t count = rule.terms.size();
  std::array<std::array<double, 5>, 4> rows{};
  for (std::size_t i = 0; i < count; ++i) {
    for (std::size_t j = 0; j < count; ++j) rows[i][j] = power_of(points[i].ratio, rule.terms[j].first);
    rows[i][count] = points[i].bytes;
  }
  for (std::size_t pivot = 0; pivot < count; ++pivot) {
    for (std::size_t i = 0; i < count; ++i) {
      const double times = i == pivot ? 0 : rows[i][pivot] / rows[pivot][pivot];
      for (std::size_t j = 0; j <= count; ++j) rows[i][j] -= times * rows[pivot][j];
    }
  }
  for (std::size_t i = 0; i < count; ++i) rule.terms[i].second = rows[i][count] / rows[i][i];
  return rule;
}

bool passes(const Rule& rule, const Points& points, double bytes, double share) {
  return std::ranges::all_of(points, [&](const Point& point) {
    double sum = 0;
    for (const auto& [feature, factor] : rule.terms) sum += factor * power_of(point.ratio, feature);
    return std::abs(sum - point.bytes) <= std::max(bytes, share * point.bytes);
  });
}

/// The square or cube of a line, as with a halo or a convolution that has no padding.
std::optional<Rule> power_of_line(const Points& points) {
  for (const int power : {2, 3}) {
    Points roots = points;
    for (Point& root : roots) root.bytes = std::pow(root.bytes, 1.0 / power);
    const Rule root = through(roots, line);
    if (!passes(root, roots, 0, 1e-12)) continue;
    Rule rule;
    for (int k = 0; k <= power; ++k) {
      const double ways = k == 0 || k == power ? 1 : power;
      rule.terms.emplace_back(k, ways * std::pow(root.terms[0].second, power - k) * std::pow(root.terms[1].second, k));
    }
    return rule;
  }
  return std::nullopt;
}

/// A square or a cube and a little more, as with the weights and biases of a dense layer on a flattened volume.
std::optional<Rule> power_and_rest(const Points& points) {
  for (const Powers powers : {0b0011U, 0b0101U, 0b1001U}) {
    Rule rule = through(points, powers);
    const double rest = rule.terms.front().second;
    if (rest < 0) continue;
    rule.doubt = too_steep;
    return powers != line && rest <= points.back().bytes / 50 ? std::optional(rule) : std::nullopt;
  }
  return std::nullopt;
}

/// A size of T - 1 has a small negative term. A large one shows that the curve is of the wrong kind.
bool has_large_negative_term(const Rule& rule, const Point& lowest) {
  return std::ranges::any_of(rule.terms, [&](const auto& term) {
    return term.second * power_of(lowest.ratio, term.first) < -lowest.bytes / 10;
  });
}

/// Whether a line through two sizes starts further below 0 than rounding, or a size of T - k, explains.
bool starts_too_low(const Rule& rule, const Point& lowest, double base_value) {
  const double start = rule.terms[0].second, root = -start / rule.terms[1].second * base_value;
  return start < -std::max(2048.0, lowest.bytes / 1000) && std::abs(root - std::round(root)) > 1e-6;
}

}  // namespace

Features Growth::features(double value) const {
  Features powers(inverse + 1);
  for (std::size_t feature = 0; feature <= inverse; ++feature)
    powers[feature] = power_of(value / values_.front(), feature);
  return powers;
}

/// A shifted cube, such as (n - 2)^3, grows faster than a cube. Only a third run can tell it from another algorithm.
Likeness Growth::likeness(std::size_t rank) const {
  const double ratio = values_[rank] / values_.front();
  return {ratio, 1.1 * (values_.size() == 2 ? 1 : std::max(ratio, 1 / ratio))};
}

Rule Growth::curve(const Sizes& sizes) const {
  const Points points = points_of(values_, sizes);
  const auto terms_of = [](Powers powers) { return static_cast<std::size_t>(std::popcount(powers)); };
  // A curve with fewer terms than there are points is checked by the rest.
  for (const Powers powers : exact_curves) {
    if (terms_of(powers) >= points.size()) break;
    Rule rule = through(points, powers);
    if (rule.terms.back().second < 0 || !passes(rule, points, 0.01, 1e-12)) continue;
    // Two sizes are also a square apart when a kernel changes its algorithm.
    if (points.size() == 2 && (powers & 0b1100U) != 0) rule.doubt = too_steep;
    return rule;
  }
  if (points.size() < 2 || points[0].bytes <= points[1].bytes) {
    return Rule::fixed(sizes.front().value_or(0), follows_no_curve);
  }
  if (const std::optional<Rule> rule = points.size() > 2 ? power_of_line(points) : power_and_rest(points)) return *rule;
  // Allocators round sizes up, to 512 bytes on a GPU.
  for (const Powers powers : close_curves) {
    if (terms_of(powers) > points.size()) break;
    Rule rule = through(points, powers);
    if (powers != line && terms_of(powers) == points.size()) rule.doubt = unchecked_curve;
    if (points.size() == 2 && starts_too_low(rule, points.back(), values_.front())) rule.doubt = too_steep;
    const bool rises = rule.terms.back().second > 0;
    if (rises && !has_large_negative_term(rule, points.back()) && passes(rule, points, 512, 1e-3)) return rule;
  }
  Rule rule = through(points, line);
  rule.doubt = points.size() == 2 ? too_steep : follows_no_curve;
  return rule;
}

/// Scratch is taken to grow in proportion, and so is a tensor that can hold a whole number of floats for each unit.
/// What stays is a library's cache, or a kernel that it compiled.
Rule Growth::rule_of_one(std::size_t /*layer*/, Role role, bool stays, const Sizes& sizes) const {
  const auto bytes = static_cast<double>(sizes.front().value_or(0));
  const bool is_tensor = !is_of_weights(role) && !stays && std::fmod(bytes, 4 * values_.front()) == 0;
  return {{{role == Role::workspace || is_tensor ? 1 : 0, bytes}}};
}

/// The most that was measured. If it rose clearly with the value, it rises on along that line.
Rule Growth::overhead(const Sizes& sizes) const {
  const Points all = points_of(values_, sizes), ends{all.front(), all.back()};
  const double most = std::ranges::max(all, {}, &Point::bytes).bytes;
  const bool rises = ends[0].bytes == most && is_clear_rise(ends[1].bytes, most);
  return rises && ends[0].ratio == 1 ? through(ends, line) : Rule{{{0, most}}};
}

}  // namespace layermem::planning
