// Sizes as multiples of the volumes and surfaces of shards, or else by the tag.
#pragma once

#include "plan/geometry.hpp"
#include "plan/rule.hpp"

namespace layermem::planning {

/// `measured` has the rank's own boxes, which count where it has them.
Features features_of(const Geometry& geometry, const Place& place, const std::map<TensorName, Box>& measured = {});

/// The features that the runs leave open, on this grid.
FeatureDoubts doubts_on(const Geometry& geometry, const Extents& parts);

class Sharding : public Sizer {
 public:
  /// `ranks` has the features of each measured rank, the base's first. The geometry must outlive this.
  Sharding(const Geometry& geometry, const RankFigures& base, std::vector<Features> ranks);

  [[nodiscard]] Likeness likeness(std::size_t rank) const override;
  [[nodiscard]] Rule rule(std::size_t layer, Role role, const Sizes& sizes) const override;
  [[nodiscard]] Rule rule_of_one(std::size_t layer, Role role, bool stays, const Sizes& sizes) const override;
  [[nodiscard]] std::optional<Rule> rule_of_group(std::size_t layer, Role role, const Sizes& highs) const override;
  [[nodiscard]] Rule overhead(const Sizes& sizes) const override;

 private:
  [[nodiscard]] bool follows_tag() const { return geometry_.values.size() > 1; }
  [[nodiscard]] bool is_of_shard(std::size_t feature) const;
  [[nodiscard]] std::size_t layer_of(std::size_t feature) const;
  [[nodiscard]] std::vector<std::size_t> features_near(std::size_t layer, std::size_t end) const;
  [[nodiscard]] std::optional<Rule> rule_by_tag(const Sizes& sizes) const;
  [[nodiscard]] Rule rule_by_shards(std::size_t layer, Role role, const Sizes& sizes) const;
  [[nodiscard]] Rule rule_of_equal(std::size_t layer, Role role, const Sizes& sizes) const;
  [[nodiscard]] std::optional<Rule> copies_of(std::size_t layer, std::span<const std::size_t> features,
                                              const Sizes& sizes) const;
  [[nodiscard]] std::optional<Rule> line_in(std::size_t feature, const Sizes& sizes) const;
  /// Nothing if it is more than rounding.
  [[nodiscard]] std::optional<Bytes> error_of(const Rule& rule, const Sizes& sizes) const;
  [[nodiscard]] Rule in_proportion(std::size_t feature, const Sizes& sizes) const;

  std::vector<std::size_t> layers_;  // of each sharded tensor, by the base's ids
  const Geometry& geometry_;
  std::vector<Features> ranks_;
};

}  // namespace layermem::planning
