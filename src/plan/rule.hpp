// How a block's size follows what is varied.
#pragma once

#include "plan/matching.hpp"

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <cmath>

namespace layermem::planning {

/// What is known of the run to predict, as numbers that sizes are linear in. The first is always 1.
using Features = std::vector<double>;

/// Why a feature makes every size that follows it less certain.
using FeatureDoubts = std::map<std::size_t, const char*>;

/// Of any predicted size or peak, so that sums of a few cannot overflow.
inline constexpr Bytes most_predicted = Bytes{1} << 58U;

struct Rule {
  absl::InlinedVector<std::pair<std::size_t, double>, 2> terms;  // a feature and its factor
  const char* doubt = nullptr;                                   // why it is less certain

  static Rule fixed(Bytes bytes, const char* doubt = nullptr) { return {{{0, static_cast<double>(bytes)}}, doubt}; }

  [[nodiscard]] bool is_fixed() const { return terms.size() == 1 && terms.front().first == 0; }

  [[nodiscard]] const char* doubt_with(const FeatureDoubts& doubts) const {
    for (const auto& [feature, factor] : terms) {
      if (doubt == nullptr && doubts.contains(feature)) return doubts.at(feature);
    }
    return doubt;
  }

  /// From 0 to `most_predicted`.
  [[nodiscard]] Bytes at(const Features& features) const {
    double sum = 0;
    for (const auto& [feature, factor] : terms) sum += factor * features[feature];
    return sum > 0 ? std::llround(std::min(sum, static_cast<double>(most_predicted))) : 0;
  }

  void add(const Rule& other, double times) {
    for (const auto& [feature, factor] : other.terms) {
      const auto same = std::ranges::find(terms, feature, &std::pair<std::size_t, double>::first);
      (same == terms.end() ? terms.emplace_back(feature, 0) : *same).second += factor * times;
    }
  }
};

/// One size in each of the measured ranks that has it. The first is the base's.
using Sizes = std::vector<std::optional<Bytes>>;

/// Finds rules: from the values of a tag, or from the shapes of shards.
class Sizer {
 public:
  virtual ~Sizer() = default;

  [[nodiscard]] virtual Likeness likeness(std::size_t rank) const = 0;
  /// For a block of the base's layer, which at least two runs have.
  [[nodiscard]] virtual Rule rule(std::size_t layer, Role role, const Sizes& sizes) const = 0;
  /// For one that only the base's run has. It `stays` if it was made once and kept.
  [[nodiscard]] virtual Rule rule_of_one(std::size_t layer, Role role, bool stays, const Sizes& sizes) const = 0;
  /// For the most that a group holds, if that is known better than its blocks are.
  [[nodiscard]] virtual std::optional<Rule> rule_of_group(std::size_t /*layer*/, Role /*role*/,
                                                          const Sizes& /*highs*/) const {
    return std::nullopt;
  }
  /// For cached or untracked memory. The base has a size.
  [[nodiscard]] virtual Rule overhead(const Sizes& sizes) const = 0;
};

constexpr bool is_of_weights(Role role) { return role <= Role::optimizer_state; }

}  // namespace layermem::planning
