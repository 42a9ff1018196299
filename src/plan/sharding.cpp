#include "plan/sharding.hpp"

#include "plan/growth.hpp"

namespace layermem::planning {
namespace {

/// The features are those of the tag's growth, three of the grid, and then these bytes of each tensor. Last, each of
/// the runs' grid sizes has a 1 if it is the nearest at or below this one, or failing that the smallest.
enum Measure : std::uint8_t {
  local,
  stored,
  received,   // the halo that neighbours send, with edges and corners
  padding,    // the whole halo
  elsewhere,  // the other ranks' shards, which a gather moves
  // Dimensions that are exchanged in turn make a padded copy each.
  padded_but_last,
  padded_in_first,
  faces,  // what neighbours send, without edges and corners
  slots,  // buffers to send and receive on both sides of each split dimension
  // The rest are for exchange buffers alone: from one grid to the next they often halve, just as the volume does.
  face,  // the largest that has a neighbour
  face_d,
  face_h,
  face_w,
  // From `faces` on again, three times: a face takes in the halos of the dimensions before its own, of those after it,
  // or of both.
  with_halos,
  // The most that one dimension's turn holds, from D to W and from W to D: a buffer to receive on each side, and one to
  // send to each neighbour.
  turns = with_halos + 3 * (with_halos - faces),
  measures = turns + 2,
};
constexpr std::size_t tag_ratio = 1, grid_size = Growth::feature_count, per_rank = grid_size + 1;
constexpr std::size_t beyond_runs = per_rank + 1;  // what the largest shard has beyond any that was measured
constexpr std::size_t first_measure = beyond_runs + 1;
constexpr std::size_t near_tensors = 6;
constexpr Bytes rounding = 512;

constexpr const char* scratch_may_differ = "scratch, scaled as the shard";
constexpr const char* follows_no_shard = "follows no shard";
constexpr const char* shard_was_equal_too = "equal in the runs, as its shard was";
constexpr const char* coarser_than_grid = "split more coarsely than the grid";
constexpr const char* one_grid_size = "no run had another number of ranks";
constexpr const char* no_inner_rank = "no run had a rank between two others";

double cells_of(const Extents& extents) {
  return static_cast<double>(extents[0]) * static_cast<double>(extents[1]) * static_cast<double>(extents[2]);
}

int neighbours_in(const Box& box, std::size_t d) {
  return (box.place.index[d] > 0 ? 1 : 0) + (box.place.index[d] + 1 < box.place.parts[d] ? 1 : 0);
}

double halo_width(const Sharded& tensor, std::size_t d) { return static_cast<double>(tensor.halos[d].inner) / 2; }

/// With the halos of no more than the first `count` dimensions that have one.
double cells_padded_in(const Box& box, int count) {
  Extents extents = box.local;
  for (std::size_t d = 0; d < 3; ++d) {
    if (box.stored[d] > box.local[d] && count-- > 0) extents[d] = box.stored[d];
  }
  return cells_of(extents);
}

/// Adds the measures from `faces` to `face_w`, and returns the largest turn.
double add_faces(Features& features, const Sharded& tensor, const Box& box, bool with_before, bool with_after) {
  double all_faces = 0, all_slots = 0, largest_face = 0, largest_turn = 0;
  std::array<double, 3> sides{};
  for (std::size_t d = 0; d < 3; ++d) {
    sides[d] = halo_width(tensor, d);
    for (std::size_t other = 0; other < 3; ++other) {
      const bool has_halo = other < d ? with_before : with_after;
      if (other != d) sides[d] *= static_cast<double>((has_halo ? box.stored : box.local)[other]);
    }
    const int neighbours = neighbours_in(box, d);
    if (box.stored[d] > box.local[d]) largest_turn = std::max(largest_turn, (2 + neighbours) * sides[d]);
    if (neighbours == 0) continue;
    all_faces += neighbours * sides[d];
    all_slots += 4 * sides[d];
    largest_face = std::max(largest_face, sides[d]);
  }
  features.insert(features.end(), {all_faces, all_slots, largest_face, sides[0], sides[1], sides[2]});
  return largest_turn;
}

void add_measures(Features& features, const Sharded& tensor, const Box& box) {
  const double own = cells_of(box.local), whole = cells_of(box.stored);
  double with_received = 1;
  int padded = 0;
  for (std::size_t d = 0; d < 3; ++d) {
    with_received *= static_cast<double>(box.local[d]) + neighbours_in(box, d) * halo_width(tensor, d);
    if (box.stored[d] > box.local[d]) ++padded;
  }
  features.insert(features.end(), {own, whole, with_received - own, whole - own, cells_of(tensor.global) - own,
                                   cells_padded_in(box, std::max(1, padded - 1)), cells_padded_in(box, 1)});
  add_faces(features, tensor, box, false, false);
  const double from_d = add_faces(features, tensor, box, true, false);
  const double from_w = add_faces(features, tensor, box, false, true);
  add_faces(features, tensor, box, true, true);
  features.insert(features.end(), {from_d, from_w});
  for (double& cells : std::span(features).last(measures)) cells *= box.cell_bytes;
}

bool are_equal(const Sizes& sizes) {
  return std::ranges::all_of(sizes, [&](const std::optional<Bytes>& size) { return !size || size == sizes.front(); });
}

}  // namespace

Features features_of(const Geometry& geometry, const Place& place, const std::map<TensorName, Box>& measured) {
  Features features = Growth(geometry.values).features(geometry.value);
  features.insert(features.end(), {cells_of(place.parts), 1 / cells_of(place.parts), 0});
  for (const Sharded& tensor : geometry.tensors) {
    const auto own = measured.find(tensor.name);
    add_measures(features, tensor, own == measured.end() ? tensor.box_at(place) : own->second);
  }
  features[beyond_runs] =
      std::max(0.0, features[first_measure + geometry.largest * measures] - geometry.most_shard_bytes);
  const std::vector<std::int64_t>& sizes = geometry.grid_sizes;
  const auto nearest = std::lower_bound(sizes.begin(), sizes.end() - 1, product(place.parts), std::greater());
  for (const std::int64_t size : sizes) features.push_back(size == *nearest ? 1 : 0);
  return features;
}

FeatureDoubts doubts_on(const Geometry& geometry, const Extents& parts) {
  FeatureDoubts doubts;
  const bool is_new = std::ranges::max(parts) > 2 && !geometry.had_inner_rank;
  for (std::size_t i = 0; i < geometry.tensors.size(); ++i) {
    const Sharded& tensor = geometry.tensors[i];
    const bool is_guessed = tensor.may_have_wider_halo_on(parts);
    for (std::size_t measure = 0; measure < measures; ++measure) {
      const bool is_of_halo = measure != local && measure != elsewhere;
      const bool is_copy = measure == padded_but_last || measure == padded_in_first;
      const std::size_t feature = first_measure + i * measures + measure;
      if (is_of_halo && (is_guessed || (is_new && measure != stored && !is_copy))) doubts[feature] = no_inner_rank;
      if (tensor.most_parts && tensor.is_split()) doubts[feature] = coarser_than_grid;
    }
  }
  return doubts;
}

Sharding::Sharding(const Geometry& geometry, const RankFigures& base, std::vector<Features> ranks)
    : layers_(geometry.tensors.size()), geometry_(geometry), ranks_(std::move(ranks)) {
  const std::vector<LayerFigures>& layers = base.spaces.front().layers;
  std::ranges::transform(geometry.tensors, layers_.begin(), [&](const Sharded& tensor) {
    return std::ranges::find(layers, tensor.name.first, &LayerFigures::name) - layers.begin();
  });
}

/// A surface grows as the volume shrinks, and an inner rank has up to 26 neighbours where a corner has 7.
Likeness Sharding::likeness(std::size_t rank) const {
  const Features &base = ranks_.front(), &its = ranks_[rank];
  const std::size_t largest = first_measure + geometry_.largest * measures;
  const auto whole_in = [&](const Features& each) { return each[largest + local] + each[largest + elsewhere]; };
  const double whole = its[tag_ratio] == 1 || whole_in(base) <= 0 ? 1 : whole_in(its) / whole_in(base);
  return {whole * base[grid_size] / its[grid_size], 4 * std::pow(std::max(its[tag_ratio], 1 / its[tag_ratio]), 3),
          whole};
}

bool Sharding::is_of_shard(std::size_t feature) const {
  return feature >= first_measure && geometry_.tensors[(feature - first_measure) / measures].is_split();
}

std::size_t Sharding::layer_of(std::size_t feature) const { return layers_[(feature - first_measure) / measures]; }

/// Of the layer's own tensors, and then of those before and after it. The volumes come first, and then the measures up
/// to `end`.
std::vector<std::size_t> Sharding::features_near(std::size_t layer, std::size_t end) const {
  std::vector<std::size_t> tensors(layers_.size()), features;
  std::iota(tensors.begin(), tensors.end(), 0);
  const auto near = tensors.begin() + std::min<std::ptrdiff_t>(near_tensors, std::ssize(tensors));
  std::ranges::partial_sort(tensors, near, {}, [&](std::size_t tensor) {
    const std::size_t its = layers_[tensor];
    return std::pair(its <= layer ? 2 * (layer - its) : 2 * (its - layer) + 1, tensor);
  });
  tensors.erase(near, tensors.end());
  for (const auto& [from, to] : {std::pair<std::size_t, std::size_t>(local, received), {received, end}}) {
    for (const std::size_t tensor : tensors) {
      for (std::size_t measure = from; measure < to; ++measure) {
        // On one size of grid, the other ranks' shards are just a multiple of this one's.
        if (measure == elsewhere && end != measures && geometry_.grid_sizes.size() == 1) continue;
        features.push_back(first_measure + tensor * measures + measure);
      }
    }
  }
  return features;
}

std::optional<Bytes> Sharding::error_of(const Rule& rule, const Sizes& sizes) const {
  Bytes most = 0;
  for (std::size_t rank = 0; rank < sizes.size(); ++rank) {
    const std::optional<Bytes> size = sizes[rank];
    if (!size) continue;
    const Bytes error = std::abs(rule.at(ranks_[rank]) - *size);
    if (error > std::min(rounding, *size / 100)) return std::nullopt;
    most = std::max(most, error);
  }
  return most;
}

/// One copy of a measure; or two or four, to send and receive on both sides. The first of the closest, and those of the
/// layer's own tensors come first.
std::optional<Rule> Sharding::copies_of(std::size_t layer, std::span<const std::size_t> features,
                                        const Sizes& sizes) const {
  std::optional<Rule> best;
  Bytes least = rounding + 1;
  for (const bool own : {true, false}) {
    for (const double copies : {1, 2, 4}) {
      for (const std::size_t feature : features) {
        if ((layer_of(feature) == layer) != own) continue;
        const Rule rule{{{feature, copies}}};
        if (const Bytes error = error_of(rule, sizes).value_or(least); error < least)
          std::tie(best, least) = std::pair(rule, error);
      }
    }
  }
  return best;
}

/// Through the base and the rank that differs from it most, if it rises and starts at about 0 or above.
std::optional<Rule> Sharding::line_in(std::size_t feature, const Sizes& sizes) const {
  const auto base = static_cast<double>(sizes.front().value_or(0));
  double run = 0, rise = 0;
  for (std::size_t rank = 1; rank < sizes.size(); ++rank) {
    const double its = ranks_[rank][feature] - ranks_.front()[feature];
    if (const auto size = sizes[rank]; size && std::abs(its) > std::abs(run)) {
      std::tie(run, rise) = std::pair(its, static_cast<double>(*size) - base);
    }
  }
  if (run * rise <= 0) return std::nullopt;
  const double start = base - rise / run * ranks_.front()[feature];
  if (start < -static_cast<double>(rounding) && feature != grid_size) return std::nullopt;
  return Rule{{{0, start}, {feature, rise / run}}};
}

Rule Sharding::in_proportion(std::size_t feature, const Sizes& sizes) const {
  const Bytes bytes = sizes.front().value_or(0);
  const double measure = ranks_.front()[feature];
  return measure > 0 ? Rule{{{feature, static_cast<double>(bytes) / measure}}} : Rule::fixed(bytes);
}

/// It is replicated, unless the runs' grids happen to give its layer's shard one volume or surface too.
Rule Sharding::rule_of_equal(std::size_t layer, Role role, const Sizes& sizes) const {
  const auto equal_features = [&](std::size_t end) {
    std::vector<std::size_t> features = features_near(layer, end);
    std::erase_if(features, [&](std::size_t feature) {
      const auto differs = [&](const Features& rank) { return rank[feature] != ranks_.front()[feature]; };
      return is_of_weights(role) || layer_of(feature) != layer || std::ranges::any_of(ranks_, differs);
    });
    return features;
  };
  const std::vector<std::size_t> volumes = equal_features(received);
  std::optional<Rule> rule = copies_of(layer, volumes.empty() ? equal_features(face) : volumes, sizes);
  if (rule && error_of(*rule, sizes) != 0) rule.reset();
  if (!rule && !volumes.empty() && role != Role::other) rule = in_proportion(volumes.front(), sizes);
  if (!rule) return Rule::fixed(sizes.front().value_or(0));
  rule->doubt = shard_was_equal_too;
  return *rule;
}

/// Nothing unless the block was seen at two values of the tag, and only those change its size.
std::optional<Rule> Sharding::rule_by_tag(const Sizes& sizes) const {
  const std::vector<double>& values = geometry_.values;
  Sizes by_value(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) {
    for (std::size_t rank = 0; rank < sizes.size(); ++rank) {
      if (!sizes[rank] || ranks_[rank][tag_ratio] != values[i] / values.front()) continue;
      if (by_value[i] && by_value[i] != sizes[rank]) return std::nullopt;
      by_value[i] = sizes[rank];
    }
  }
  if (std::ranges::count_if(by_value, &std::optional<Bytes>::has_value) < 2) return std::nullopt;
  return Growth(values).curve(by_value);
}

Rule Sharding::rule(std::size_t layer, Role role, const Sizes& sizes) const {
  if (is_of_weights(role) && follows_tag() && !are_equal(sizes)) {
    if (const Rule shared_out = in_proportion(per_rank, sizes); error_of(shared_out, sizes)) return shared_out;
    if (const std::optional<Rule> rule = rule_by_tag(sizes)) return *rule;
  }
  Rule rule = rule_by_shards(layer, role, sizes);
  // On one size of grid, shards and whole tensors grow alike. Only the layer's own tensors say which it has.
  const std::size_t feature = rule.terms.back().first;
  if (geometry_.grid_sizes.size() == 1 && is_of_shard(feature) && layer_of(feature) != layer)
    rule.doubt = one_grid_size;
  return rule;
}

Rule Sharding::rule_by_shards(std::size_t layer, Role role, const Sizes& sizes) const {
  const bool is_exchanged = role == Role::communication;
  if (are_equal(sizes) && !is_exchanged) return rule_of_equal(layer, role, sizes);
  const std::vector<std::size_t> features = features_near(layer, is_exchanged ? measures : face);
  if (const std::optional<Rule> rule = copies_of(layer, features, sizes)) return *rule;
  if (are_equal(sizes)) return Rule::fixed(sizes.front().value_or(0));

  // Scratch may follow a plane of the shard, or a library's blocking, which the runs need not have varied.
  for (const std::size_t feature : features_near(layer, is_exchanged ? measures : received)) {
    std::optional<Rule> rule = line_in(feature, sizes);
    if (!rule || rule->terms.front().second > 2 * rounding || !error_of(*rule, sizes)) continue;
    if (role == Role::workspace) rule->doubt = scratch_may_differ;
    return *rule;
  }
  const bool has_shard = layer_of(features.front()) == layer && is_of_shard(features.front());
  if (const std::optional<Rule> rule = has_shard ? std::nullopt : rule_by_tag(sizes)) return *rule;
  Rule rule = line_in(features.front(), sizes)
                  .value_or(line_in(grid_size, sizes).value_or(in_proportion(features.front(), sizes)));
  rule.doubt = role == Role::workspace && error_of(rule, sizes) ? scratch_may_differ : follows_no_shard;
  return rule;
}

Rule Sharding::rule_of_one(std::size_t layer, Role role, bool stays, const Sizes& sizes) const {
  const bool is_exchanged = role == Role::communication;
  const std::vector<std::size_t> features = features_near(layer, is_exchanged ? measures : received);
  Rule otherwise = Rule::fixed(sizes.front().value_or(0));
  const bool is_tensor = follows_tag() && !stays && !is_of_weights(role) && role != Role::other;
  if (role == Role::workspace || is_tensor) otherwise = in_proportion(features.front(), sizes);
  if (is_exchanged && layer_of(features.front()) == layer) otherwise = in_proportion(features.front() + face, sizes);
  return is_of_weights(role) ? otherwise : copies_of(layer, features, sizes).value_or(otherwise);
}

/// Another grid has other neighbours and split dimensions, and so another number of exchange buffers.
std::optional<Rule> Sharding::rule_of_group(std::size_t layer, Role role, const Sizes& highs) const {
  return role == Role::communication ? copies_of(layer, features_near(layer, measures), highs) : std::nullopt;
}

/// The most that was measured on the nearest grid. Larger shards leave larger holes, so with a tag it is the most of
/// any run, and what rose clearly with the shard rises on.
Rule Sharding::overhead(const Sizes& sizes) const {
  const auto size_of = [&](std::size_t rank) { return static_cast<double>(sizes[rank].value_or(0)); };
  Rule rule;
  const std::size_t end = ranks_.front().size();
  for (std::size_t feature = end - geometry_.grid_sizes.size(); feature < end; ++feature) {
    double& most = rule.terms.emplace_back(feature, 0).second;
    for (std::size_t rank = 0; rank < sizes.size(); ++rank) {
      if (follows_tag() || ranks_[rank][feature] != 0) most = std::max(most, size_of(rank));
    }
  }
  std::vector<std::pair<double, double>> by_shard;
  for (std::size_t rank = 0; follows_tag() && rank < sizes.size(); ++rank) {
    if (sizes[rank]) by_shard.emplace_back(ranks_[rank][first_measure + geometry_.largest * measures], size_of(rank));
  }
  if (by_shard.empty()) return rule;
  const auto [small, large] = std::ranges::minmax(by_shard);
  if (large.first > small.first && is_clear_rise(small.second, large.second))
    rule.terms.emplace_back(beyond_runs, (large.second - small.second) / (large.first - small.first));
  return rule;
}

}  // namespace layermem::planning
