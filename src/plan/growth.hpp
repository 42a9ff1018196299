// Sizes as polynomials in the value of a tag.
#pragma once

#include "plan/rule.hpp"

namespace layermem::planning {

/// Whether cached or untracked memory rose by more than equal runs differ.
inline bool is_clear_rise(double from, double to) { return to - from > std::max(0x1p20, to / 100); }

class Growth : public Sizer {
 public:
  /// The tag's value in each run, the base's first. They are positive, and differ.
  explicit Growth(std::vector<double> values) : values_(std::move(values)) {}

  static constexpr std::size_t feature_count = 5;

  /// The second is the ratio of the value to the base's.
  [[nodiscard]] Features features(double value) const;
  /// The simplest curve through the sizes.
  [[nodiscard]] Rule curve(const Sizes& sizes) const;

  [[nodiscard]] Likeness likeness(std::size_t rank) const override;
  [[nodiscard]] Rule rule(std::size_t /*layer*/, Role /*role*/, const Sizes& sizes) const override {
    return curve(sizes);
  }
  [[nodiscard]] Rule rule_of_one(std::size_t layer, Role role, bool stays, const Sizes& sizes) const override;
  [[nodiscard]] Rule overhead(const Sizes& sizes) const override;

 private:
  std::vector<double> values_;
};

}  // namespace layermem::planning
