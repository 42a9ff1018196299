// --grid, with or without --set, and --fit alone: every rank is predicted from the run with the finest grid.
#include "plan/planner.hpp"
#include "plan/sharding.hpp"
#include "plan/tags.hpp"
#include "plan/tensors.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <bit>
#include <deque>

namespace layermem::planning {
namespace {

constexpr std::int64_t most_ranks = 1 << 16, most_ranks_of_any_shape = 64;
constexpr std::size_t most_ranks_read = 8;  // of each run

/// The parts that were typed.
std::vector<std::int64_t> parse_grid(const std::string& text) {
  std::vector<std::int64_t> parts;
  const std::string plain = absl::StrReplaceAll(absl::AsciiStrToLower(text), {{"×", "x"}});
  for (const auto word : absl::StrSplit(plain, absl::ByAnyChar("x,*"))) {
    std::int64_t& count = parts.emplace_back();
    if (!absl::SimpleAtoi(word, &count) || count < 1 || count > most_ranks || parts.size() > 3) {
      throw Error("--grid: '" + text + "' is not DxHxW, such as 4x2x2");
    }
  }
  return parts;
}

/// Every grid of a few ranks, and larger ones whose parts are powers of two, or three times those.
std::vector<Extents> grids_to_try(const Geometry& geometry, std::int64_t most) {
  std::array<std::vector<std::int64_t>, 3> counts;
  const auto is_round = [](std::int64_t n) { return std::has_single_bit<std::uint64_t>(n % 3 == 0 ? n / 3 : n); };
  for (std::size_t d = 0; d < 3; ++d) {
    for (Extents parts{1, 1, 1}; parts[d] <= most && geometry.too_fine(parts).empty(); ++parts[d]) {
      if (parts[d] <= most_ranks_of_any_shape || is_round(parts[d])) counts[d].push_back(parts[d]);
    }
  }
  std::vector<Extents> grids;
  for (const std::int64_t w : counts[2]) {
    for (const std::int64_t h : counts[1]) {
      for (const std::int64_t d : counts[0]) {
        const bool is_tried = d * h * w <= most_ranks_of_any_shape || (is_round(d) && is_round(h) && is_round(w));
        if (is_tried && d * h * w <= most) grids.push_back({d, h, w});
      }
    }
  }
  return grids;
}

class GridPlanner {
 public:
  explicit GridPlanner(Planner& planner) : planner_(planner), tag_(planner.prediction.set_tag) {
    Prediction& prediction = planner.prediction;
    const bool is_set = !tag_.empty() || !prediction.set_value.empty();
    const double wanted = is_set ? value_to_set(tag_, prediction.set_value) : 1;
    if (is_set) prediction.set_value = text_of(wanted);
    for (const Run& run : planner.runs) {
      planner.on_progress(runs_.size(), planner.runs.size());
      const double value = is_set ? value_in(run, tag_) : 1;
      runs_.emplace_back(shards_of(run)).value = value;
    }
    std::ranges::stable_sort(runs_, std::greater(),
                             [](const RunShards& run) { return std::pair(product(run.parts), run.value); });
    for (const RunShards& run : runs_) {
      prediction.from.insert(prediction.from.begin(),
                             grid_name(run.parts) + (is_set ? " at " + tag_ + " " + text_of(run.value) : ""));
    }
    measured_ = geometry_of(runs_, tag_);
    if (measured_.values.size() == 1 && wanted != measured_.value) {
      throw Error(
          absl::StrFormat("every run has %s %s, so nothing shows what grows with it; record one with another %s", tag_,
                          text_of(measured_.value), tag_));
    }
    require_unlike_shards();
    geometry_ = measured_.at(wanted);
    // Rank 0 often holds what the others do not.
    first_ = model_from(true);
    others_ = model_from(false);
    require_same_tags(planner.runs, [&](const std::string& tag) {
      return planner.ignores(tag) || tag == "grid" || tag == tag_ || names_grid(tag) || counts_ranks(tag);
    });
  }

  [[nodiscard]] Extents parts_of(const std::vector<std::int64_t>& typed) const {
    if (typed.size() != 3 && typed.size() != geometry_.dimensions) {
      throw Error(absl::StrFormat("--grid: the shards have %d dimensions to split; write DxHxW, such as %s",
                                  geometry_.dimensions, grid_name(runs_.front().parts)));
    }
    Extents parts{1, 1, 1};
    std::ranges::copy_backward(typed, parts.end());
    if (const std::string why = geometry_.too_fine(parts); !why.empty()) throw Error(why);
    if (product(parts) > most_ranks / groups()) throw Error("--grid: a plan has 65,536 ranks at the most");
    return parts;
  }

  /// Fills in the prediction's grids, and returns the first that fits, or else the one that needs the least.
  Extents rank_grids() {
    Prediction& prediction = planner_.prediction;
    const std::vector<Extents> grids = grids_to_try(geometry_, most_ranks / groups());
    std::map<std::string, Extents> by_name;
    for (const Extents& parts : grids) {
      planner_.on_progress(prediction.grids.size(), grids.size());
      prediction.grids.push_back({grid_name(parts), ranks_of(parts), highest_need(parts)});
      by_name[grid_name(parts)] = parts;
    }
    const auto bytes = [](const GridNeed& grid) { return grid.need.bytes(); };
    std::ranges::stable_sort(prediction.grids, {},
                             [&](const GridNeed& grid) { return std::pair(grid.ranks, bytes(grid)); });
    const GridNeed& least = *std::ranges::min_element(prediction.grids, {}, bytes);
    prediction.enough = *std::ranges::find_if(
        prediction.grids, [&](const GridNeed& grid) { return bytes(grid) <= bytes(least) + bytes(least) / 20; });
    const auto first =
        std::ranges::find_if(prediction.grids, [&](const GridNeed& grid) { return prediction.fits(grid.need); });
    return by_name.at((first == prediction.grids.end() ? least : *first).grid);
  }

  void predict(const Extents& parts) {
    planner_.prediction.value = grid_name(parts);
    add_assumptions(parts);
    const int ranks = ranks_of(parts);
    const std::optional<int> only = planner_.merged.options.rank;
    if (only >= ranks) throw Error(absl::StrFormat("--rank: the grid %s has %d ranks", grid_name(parts), ranks));
    const FeatureDoubts doubts = doubts_on(geometry_, parts);
    std::map<std::pair<bool, Features>, Forecast> alike;
    for (int rank = only.value_or(0); rank <= only.value_or(ranks - 1); ++rank) {
      planner_.on_progress(rank, ranks);
      const Place place = Place::of_rank(parts, rank);
      const Model& model = rank == 0 ? first_ : others_;
      const std::pair key(rank == 0, features_of(geometry_, place));
      if (!alike.contains(key)) {
        Forecast& made = alike.emplace(key, planner_.forecast(model, key.second, doubts)).first->second;
        made.figures.world_size = ranks;
        made.figures.tags = tags_on(parts, made.figures.tags);
        if (measured_.values.size() > 1)
          resize_tensors(made.figures, by_value_[rank == 0 ? 0 : 1], Growth(measured_.values), geometry_.value,
                         geometry_);
      }
      Forecast its = alike.at(key);
      its.figures.rank = rank;
      reshape_tensors(its.figures, geometry_, place);
      planner_.add(std::move(its), model);
    }
  }

 private:
  void require_unlike_shards() const {
    const auto shards_in = [&](const RunShards& run) {
      std::vector<Bytes> shards;
      for (const Sharded& tensor : measured_.at(run.value).tensors) {
        if (tensor.is_split()) shards.push_back(std::llround(tensor.bytes() / static_cast<double>(product(run.parts))));
      }
      return shards;
    };
    const RunShards &one = runs_.front(), &other = runs_.back();
    if (std::ranges::any_of(runs_, [&](const RunShards& run) { return shards_in(run) != shards_in(one); })) return;
    const bool is_one_size = measured_.grid_sizes.size() == 1;
    throw Error(
        absl::StrFormat("%s and %s have %s of the same size, on %s and %s, so shards cannot be told from what is "
                        "replicated; record one "
                        "with more ranks%s",
                        one.run->name, other.run->name, is_one_size ? "grids" : "shards", grid_name(one.parts),
                        grid_name(other.parts), is_one_size ? "" : " and the same " + tag_));
  }

  /// Ranks beyond the grid are copies of it, as in data parallelism. Their number stays.
  [[nodiscard]] std::int64_t groups() const {
    return std::clamp<std::int64_t>(runs_.front().run->world_size / product(runs_.front().parts), 1, most_ranks);
  }
  [[nodiscard]] int ranks_of(const Extents& parts) const { return static_cast<int>(groups() * product(parts)); }

  template <class Value>
  [[nodiscard]] bool always_is(const std::string& tag, const Value& value_of) const {
    return std::ranges::all_of(runs_, [&](const RunShards& run) {
      const auto found = run.run->tags.find(tag);
      return found != run.run->tags.end() && found->second == value_of(run);
    });
  }
  [[nodiscard]] bool names_grid(const std::string& tag) const {
    return always_is(tag, [](const RunShards& run) { return grid_name(run.parts); });
  }
  [[nodiscard]] bool counts_ranks(const std::string& tag) const {
    return always_is(tag, [](const RunShards& run) { return std::to_string(run.run->world_size); });
  }

  [[nodiscard]] Tags tags_on(const Extents& parts, const Tags& before) const {
    Tags tags;
    for (const auto& [tag, value] : before) {
      if (names_grid(tag)) {
        tags[tag] = grid_name(parts);
      } else if (!counts_ranks(tag)) {
        tags[tag] = value;
      } else if (measured_.grid_sizes.size() > 1) {  // or else it may be the number of ranks by chance, and is left out
        tags[tag] = std::to_string(ranks_of(parts));
      }
    }
    tags["grid"] = grid_name(parts);
    if (!tag_.empty()) tags[tag_] = planner_.prediction.set_value;
    return tags;
  }

  /// Rank 0; or of the others, those with the highest needs, but one for each shape of shards.
  [[nodiscard]] std::vector<std::pair<int, Features>> ranks_to_read(const RunShards& run, bool is_first) const {
    std::vector<int> ranks(is_first || run.needs.size() == 1 ? 1 : run.needs.size() - 1);
    std::iota(ranks.begin(), ranks.end(), is_first || run.needs.size() == 1 ? 0 : 1);
    std::ranges::stable_sort(ranks, std::greater(), [&](int rank) { return run.needs[rank]; });
    std::vector<std::pair<int, Features>> chosen;
    const Geometry geometry = measured_.at(run.value);
    for (const int rank : ranks) {
      Features features = features_of(geometry, Place::of_rank(run.parts, rank), run.boxes[rank]);
      const bool is_new = std::ranges::count(chosen, features, &std::pair<int, Features>::second) == 0;
      if (is_new && chosen.size() < most_ranks_read) chosen.emplace_back(rank, std::move(features));
    }
    return chosen;
  }

  Model model_from(bool is_first) {
    std::vector<const Rank*> ranks;
    std::vector<Features> features;
    std::vector<const Rank*>& by_value = by_value_[is_first ? 0 : 1];
    for (const RunShards& run : runs_) {
      for (auto& [rank, its] : ranks_to_read(run, is_first)) {
        ranks.push_back(&read_.emplace_back(read_rank(*run.run, rank)));
        features.push_back(std::move(its));
        const bool may_grow = run.value != measured_.value && may_change_weights(tag_);
        const bool differ =
            require_same_model(*ranks.front(), *ranks.back(), may_grow ? Leeway::both : Leeway::sharding);
        weights_grow_ |= may_grow && differ;
        if (by_value.size() < measured_.values.size() && run.value == measured_.values[by_value.size()])
          by_value.push_back(ranks.back());
      }
    }
    const Sharding sharding(measured_, ranks.front()->figures, std::move(features));
    return model_of(ranks, sharding, planner_.merged.options.space);
  }

  /// In each dimension, the first shard is among the largest, and the second is the largest with two neighbours.
  [[nodiscard]] Need highest_need(const Extents& parts) const {
    Need highest = planner_.need_of(first_, features_of(geometry_, {parts}));
    std::vector<Features> seen;
    for (std::int64_t corner = groups() == 1 ? 1 : 0; corner < 8; ++corner) {
      const Extents index{corner / 4, corner / 2 % 2, corner % 2};
      if (!std::ranges::equal(index, parts, std::less())) continue;
      Features features = features_of(geometry_, {parts, index});
      if (std::ranges::count(seen, features) != 0) continue;
      Need need = planner_.need_of(others_, seen.emplace_back(std::move(features)));
      need.rank = static_cast<int>((index[0] * parts[1] + index[1]) * parts[2] + index[2]);
      if (is_above(need, highest)) highest = std::move(need);
    }
    return highest;
  }

  void add_assumptions(const Extents& parts) {
    std::vector<std::string>& assumptions = planner_.prediction.assumptions;
    assumptions.push_back("The layers that " + grid_name(runs_.front().parts) + " shards are sharded, and no others.");
    if (measured_.values.size() > 1) {
      assumptions.push_back("The model has the same layers at every " + tag_ + ".");
      if (weights_grow_) assumptions.push_back(weights_grow_with(tag_));
    }
    if (measured_.grid_sizes.size() == 1) {
      assumptions.push_back("The runs have one size of grid, so what does not grow with " + tag_ +
                            " is taken to be replicated.");
    }
    bool is_uneven = false;
    for (std::size_t d = 0; d < 3; ++d) {
      if (parts[d] > 1 && !geometry_.was_split[d]) {
        assumptions.push_back(absl::StrFormat("No run split %c; it gets the halos of the other dimensions.", "DHW"[d]));
      }
      for (const Sharded& tensor : geometry_.tensors) is_uneven |= tensor.global[d] % tensor.parts_on(parts)[d] != 0;
    }
    if (std::ranges::any_of(geometry_.tensors,
                            [&](const Sharded& each) { return each.may_have_wider_halo_on(parts); })) {
      assumptions.emplace_back(
          "Inner ranks get the halo that the edges had. If an edge stores only its neighbour's side, theirs is twice "
          "that; a run with three parts in a dimension would show it.");
    }
    if (is_uneven && !geometry_.was_uneven) {
      assumptions.emplace_back("No run had an uneven split, so copies that only such a split needs are left out.");
    }
    if (product(parts) == 1)
      assumptions.emplace_back("Copies for halos and borders are counted, though one rank needs none.");
    if (groups() > 1) assumptions.push_back(absl::StrFormat("There are still %d copies of the grid.", groups()));
  }

  Planner& planner_;
  std::string tag_;               // of --set, or empty
  std::vector<RunShards> runs_;   // the finest grid first, and then the highest value
  Geometry measured_, geometry_;  // at the first run's value of the tag, and at the one to predict
  std::deque<Rank> read_;
  Model first_{}, others_{};
  std::array<std::vector<const Rank*>, 2> by_value_;  // of each model, a rank for each of the values
  bool weights_grow_ = false;
};

}  // namespace

void plan_by_grid(Planner& planner, const std::optional<std::string>& grid) {
  const std::vector<std::int64_t> typed = grid ? parse_grid(*grid) : std::vector<std::int64_t>();
  planner.prediction.tag = "grid";
  GridPlanner grids(planner);
  grids.predict(grid ? grids.parts_of(typed) : grids.rank_grids());
}

}  // namespace layermem::planning
