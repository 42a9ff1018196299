// --grid, and --fit alone: every rank is predicted from the run with the finest grid.
#include "plan/planner.hpp"
#include "plan/sharding.hpp"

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
  explicit GridPlanner(Planner& planner) : planner_(planner) {
    for (const Run& run : planner.runs) {
      planner.on_progress(runs_.size(), planner.runs.size());
      runs_.push_back(shards_of(run));
    }
    std::ranges::stable_sort(runs_, std::greater(), [](const RunShards& run) { return product(run.parts); });
    for (const RunShards& run : runs_)
      planner.prediction.from.insert(planner.prediction.from.begin(), grid_name(run.parts));
    geometry_ = geometry_of(runs_);
    if (product(runs_.back().parts) == product(runs_.front().parts)) {
      throw Error(absl::StrFormat(
          "%s and %s have grids of the same size, %s and %s, so shards cannot be told from what "
          "is replicated; record one with more ranks",
          runs_[0].run->name, runs_[1].run->name, grid_name(runs_[0].parts), grid_name(runs_[1].parts)));
    }
    // Rank 0 often holds what the others do not.
    first_ = model_from(true);
    others_ = model_from(false);
    require_same_tags(planner.runs, [&](const std::string& tag) {
      return planner.ignores(tag) || tag == "grid" || names_grid(tag) || counts_ranks(tag);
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
      if (!alike.contains(key)) alike.emplace(key, planner_.forecast(model, key.second, doubts));
      Forecast its = alike.at(key);
      its.figures.rank = rank;
      its.figures.world_size = ranks;
      for (auto& [tag, value] : its.figures.tags) {
        if (counts_ranks(tag)) value = std::to_string(ranks);
        if (names_grid(tag)) value = grid_name(parts);
      }
      its.figures.tags["grid"] = grid_name(parts);
      for (SpaceFigures& space : its.figures.spaces) reshape(space, place);
      planner_.add(std::move(its), model);
    }
  }

 private:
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

  /// Rank 0; or of the others, those with the highest needs, but one for each shape of shards.
  [[nodiscard]] std::vector<std::pair<int, Features>> ranks_to_read(const RunShards& run, bool is_first) const {
    std::vector<int> ranks(is_first || run.needs.size() == 1 ? 1 : run.needs.size() - 1);
    std::iota(ranks.begin(), ranks.end(), is_first || run.needs.size() == 1 ? 0 : 1);
    std::ranges::stable_sort(ranks, std::greater(), [&](int rank) { return run.needs[rank]; });
    std::vector<std::pair<int, Features>> chosen;
    for (const int rank : ranks) {
      Features features = features_of(geometry_, Place::of_rank(run.parts, rank), run.boxes[rank]);
      const bool is_new = std::ranges::count(chosen, features, &std::pair<int, Features>::second) == 0;
      if (is_new && chosen.size() < most_ranks_read) chosen.emplace_back(rank, std::move(features));
    }
    return chosen;
  }

  Model model_from(bool is_first) {
    std::vector<const Rank*> ranks;
    std::vector<Features> features;
    for (const RunShards& run : runs_) {
      for (auto& [rank, its] : ranks_to_read(run, is_first)) {
        ranks.push_back(&read_.emplace_back(read_rank(*run.run, rank)));
        features.push_back(std::move(its));
        require_same_model(*ranks.front(), *ranks.back(), Leeway::sharding);
      }
    }
    const Sharding sharding(geometry_, ranks.front()->figures, std::move(features));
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

  void reshape(SpaceFigures& space, const Place& place) const {
    std::map<TensorName, TensorFigures*> described;
    for (LayerFigures& layer : space.layers) {
      for (TensorFigures& tensor : layer.tensors) described.try_emplace({layer.name, tensor.name}, &tensor);
    }
    for (const Sharded& sharded : geometry_.tensors) {
      const auto found = described.find(sharded.name);
      if (found == described.end()) continue;
      TensorFigures& tensor = *found->second;
      const Box box = sharded.box_at(place);
      for (const auto& [shape, extents] : {std::pair(&tensor.global_shape, sharded.global),
                                           {&tensor.local_shape, box.local},
                                           {&tensor.stored_shape, box.stored},
                                           {&tensor.shard_counts, box.place.parts},
                                           {&tensor.shard_index, box.place.index}}) {
        if (shape->size() > 2)
          std::copy_n(extents.rbegin(), std::min<std::size_t>(3, shape->size() - 2), shape->rbegin());
      }
      const auto bytes_of = [&](const Extents& extents) {
        return std::llround(box.cell_bytes * static_cast<double>(product(extents)));
      };
      tensor.bytes = bytes_of(box.stored);
      tensor.halo_bytes = tensor.bytes - bytes_of(box.local);
      if (tensor.duplicate_bytes != 0) tensor.duplicate_bytes = bytes_of(box.local);
    }
  }

  void add_assumptions(const Extents& parts) {
    std::vector<std::string>& assumptions = planner_.prediction.assumptions;
    assumptions.push_back("The layers that " + grid_name(runs_.front().parts) + " shards are sharded, and no others.");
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
  std::vector<RunShards> runs_;  // the finest grid first
  Geometry geometry_;
  std::deque<Rank> read_;
  Model first_{}, others_{};
};

}  // namespace

void plan_by_grid(Planner& planner, const std::optional<std::string>& grid) {
  const std::vector<std::int64_t> typed = grid ? parse_grid(*grid) : std::vector<std::int64_t>();
  planner.prediction.tag = "grid";
  GridPlanner grids(planner);
  grids.predict(grid ? grids.parts_of(typed) : grids.rank_grids());
}

}  // namespace layermem::planning
