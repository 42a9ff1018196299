// Ranks merged. Merging is associative and commutative, so a tree of MPI ranks and a loop over files agree.
#pragma once

#include "analysis/prediction.hpp"
#include "analysis/spool.hpp"
#include "ledger/kept_step.hpp"
#include "model/figure_fields.hpp"

#include <layermem/report.hpp>

#include <functional>
#include <map>
#include <memory>

namespace layermem {
void fields(ReportOptions& v, auto&& f) {
  f(1, v.rank), f(2, v.space), f(3, v.depth), f(4, v.top), f(5, v.sort), f(6, v.color), f(7, v.brief), f(8, v.now),
      f(9, v.pictures), f(10, v.fold), f(11, v.full), f(12, v.width);
}
}  // namespace layermem

namespace layermem::analysis {

struct Spread {
  Bytes min = 0, median = 0, mean = 0, max = 0;
};

/// The median of an even count is the mean of the middle two; means are rounded down. `values` is not empty.
Spread spread_of(std::vector<Bytes> values);

/// By a tensor's name and a dimension that is split: the extent of each shard, by its index.
using ShardExtents = std::map<std::pair<std::string, std::size_t>, std::map<std::int64_t, std::int64_t>>;

/// One layer, over the ranks that have it.
struct LayerAcross {
  int rank = 0;          // where it held the most; the lowest of equals
  LayerFigures figures;  // on that rank
  std::vector<Bytes> max_bytes;
  std::pair<int, int> place;  // the lowest rank that has it, and its place there
  ShardExtents shard_extents;
  std::vector<int> ranks{};  // whose each of max_bytes is; only for pictures
};
void fields(LayerAcross& v, auto&& f) {
  f(1, v.rank), f(2, v.figures), f(3, v.max_bytes), f(4, v.place), f(5, v.shard_extents), f(6, v.ranks);
}

struct SpaceAcross {
  int worst_rank = 0;  // with the highest peak; the lowest of equals
  SpaceFigures worst;
  std::vector<Bytes> peaks;
  std::map<std::string, LayerAcross> layers;

  [[nodiscard]] std::vector<const LayerAcross*> in_model_order() const;
};
void fields(SpaceAcross& v, auto&& f) { f(1, v.worst_rank), f(2, v.worst), f(3, v.peaks), f(4, v.layers); }

struct Shard {
  std::string layer;
  TensorFigures tensor;
};
void fields(Shard& v, auto&& f) { f(1, v.layer), f(2, v.tensor); }

/// What even a brief report keeps of each rank's spaces.
struct Standing {
  int rank = 0;
  std::string host, space;
  Bytes peak_bytes = 0, live_bytes = 0;
  std::optional<Bytes> last_charged_bytes, most_charged_bytes;
  std::vector<Limit> limits;
  std::vector<Leak> leaks;      // whole ones, without their blocks
  std::vector<Shard> shards{};  // the first few; only for pictures
};
void fields(Standing& v, auto&& f) {
  f(1, v.rank), f(2, v.host), f(3, v.space), f(4, v.peak_bytes), f(5, v.live_bytes), f(6, v.last_charged_bytes),
      f(7, v.most_charged_bytes), f(8, v.limits), f(9, v.leaks), f(10, v.shards);
}

/// With its blocks.
struct RankLeak {
  int rank = 0;
  std::string space;
  Leak leak;  // the sum of a whole one
  std::size_t layers = 0;
  std::optional<Clue> clue{};

  /// Leaks with one account are one finding.
  [[nodiscard]] std::tuple<std::string, std::string, std::optional<Role>> account() const;
};
void fields(RankLeak& v, auto&& f) { f(1, v.rank), f(2, v.space), f(3, v.leak), f(4, v.layers), f(5, v.clue); }

struct RankFailure {
  int rank = 0;
  Failure failure;
};
void fields(RankFailure& v, auto&& f) { f(1, v.rank), f(2, v.failure); }

/// What pictures and advice need of a rank, beside its figures.
struct Detail {
  int rank = 0;
  std::vector<std::string> layers{};  // by the ids in the steps, rolled up
  std::vector<ledger::KeptStep> steps{};
  std::map<std::pair<std::string, std::string>, Bytes> subtree_max_bytes{};  // by space and layer, idle ones too
  std::vector<MetricFigures> metrics{};
  std::vector<WindowValues> series{};                                  // of the steps
  std::vector<std::pair<std::string, std::string>> names_and_types{};  // by id, in full; only with steps
  std::optional<ledger::KeptStep> step_before{};                       // in a plan: the peak's step without the changes
};
void fields(Detail& v, auto&& f) {
  f(1, v.rank), f(2, v.layers), f(3, v.steps), f(4, v.subtree_max_bytes), f(5, v.metrics), f(6, v.series),
      f(7, v.names_and_types), f(8, v.step_before);
}

struct WholeRank {
  RankFigures figures;
  Detail detail;  // only for pictures
};
void fields(WholeRank& v, auto&& f) { f(1, v.figures), f(2, v.detail); }

/// An encoded WholeRank, in memory or in a spool.
struct StoredRank {
  int rank = 0;
  std::string bytes;
  std::shared_ptr<const Spool> spool{};
  Spool::Place place{};
};
void fields(StoredRank& v, auto&& f) { f(1, v.rank), f(2, v.bytes); }

using Spaces = std::map<std::string, SpaceAcross>;

struct Merged {
  // On the wire, 0 and false are absent, and must not come back as the defaults.
  ReportOptions options{.rank = {}, .space = {}, .top = 0, .sort = {}, .pictures = false, .fold = false};
  std::vector<RankFigures> ranks;  // in order, and without their spaces
  Spaces spaces;
  std::vector<int> missing_ranks;
  std::vector<std::string> notices;
  std::vector<Standing> standings;   // in order of rank
  std::optional<RankFigures> focus;  // the dead rank, or with `now` the running one, that a report leads with
  std::vector<Detail> details;       // in order of rank; only of each space's worst, and of the focus
  std::optional<Prediction> prediction;
  std::vector<StoredRank> stored;  // each of `ranks` in full, unless the options say brief
  std::vector<RankLeak> leaks{};   // in order of account; each on the rank where it is fastest, the lowest of equals
  std::optional<RankFailure> failure{};  // the last of the lowest rank that has one with its blocks
};
void fields(Merged& v, auto&& f) {
  f(1, v.options), f(2, v.ranks), f(3, v.spaces), f(4, v.missing_ranks), f(5, v.notices), f(6, v.standings),
      f(7, v.focus), f(8, v.details), f(9, v.prediction), f(10, v.stored), f(11, v.leaks), f(12, v.failure);
}

/// Whether --space picks it. `cuda` stands for every device.
bool is_picked(const std::string& space, const std::string& typed);

/// Applies the options; one that picks another rank leaves the result empty. Throws Error if they make no sense.
Merged merged_from(RankFigures rank, const ReportOptions& options, std::vector<ledger::KeptStep> steps = {});

/// For a rank that has recorded nothing.
Merged merged_without(int rank, const ReportOptions& options);

void merge(Merged& into, Merged&& from);

/// `merged.notices`, and a sentence for each tag on which ranks contradict each other.
std::vector<std::string> notices_of(const Merged& merged);

/// Whether ranks have one GPU at most, under different numbers. Then those GPUs should be compared as one space.
bool has_one_device_each(const Merged& merged);
/// `cuda:0`, `cuda:1` and the rest become `cuda`, whose worst is the fullest GPU.
Spaces with_devices_as_one(Spaces spaces);

/// `cuda:1` for `cuda`, on the rank that has that GPU.
const std::string& own_name(const Merged& merged, int rank, const std::string& space);

/// Only one is in memory at a time.
void for_each_rank(const Merged& merged, const std::function<void(WholeRank&)>& visit);

std::string serialize(Merged merged);
/// Throws Error.
Merged deserialize(std::string_view bytes);

// shards.cpp

ShardExtents extents_of(const LayerFigures& layer);
void merge_extents(ShardExtents& into, const ShardExtents& from);

/// The first few tensors that have a halo, or else that are split, in the model's order.
std::vector<Shard> first_shards(const SpaceFigures& space);

/// Sets each global extent whose shards are all there to their sum.
void sum_global_shapes(Merged& merged);
void sum_global_shapes(RankFigures& rank, const Merged& merged);

}  // namespace layermem::analysis
