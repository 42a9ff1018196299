// Ranks merged. Merging is associative and commutative, so a tree of MPI ranks and a loop over files agree.
#pragma once

#include "analysis/prediction.hpp"
#include "ledger/kept_step.hpp"
#include "model/figure_fields.hpp"

#include <layermem/report.hpp>

#include <map>
#include <tuple>

namespace layermem {
inline auto fields(ReportOptions& v) {
  return std::tie(v.rank, v.space, v.depth, v.top, v.sort, v.color, v.brief, v.now, v.pictures);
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
inline auto fields(LayerAcross& v) {
  return std::tie(v.rank, v.figures, v.max_bytes, v.place, v.shard_extents, v.ranks);
}

struct SpaceAcross {
  int worst_rank = 0;  // with the highest peak; the lowest of equals
  SpaceFigures worst;
  std::vector<Bytes> peaks;
  std::map<std::string, LayerAcross> layers;

  [[nodiscard]] std::vector<const LayerAcross*> in_model_order() const;
};
inline auto fields(SpaceAcross& v) { return std::tie(v.worst_rank, v.worst, v.peaks, v.layers); }

struct Shard {
  std::string layer;
  TensorFigures tensor;
};
inline auto fields(Shard& v) { return std::tie(v.layer, v.tensor); }

/// What even a brief report keeps of each rank's spaces.
struct Standing {
  int rank = 0;
  std::string host, space;
  Bytes peak_bytes = 0, live_bytes = 0;
  std::optional<Bytes> last_charged_bytes, most_charged_bytes;
  std::vector<Limit> limits;
  std::vector<Leak> leaks;
  std::vector<Shard> shards{};  // the first few; only for pictures
};
inline auto fields(Standing& v) {
  return std::tie(v.rank, v.host, v.space, v.peak_bytes, v.live_bytes, v.last_charged_bytes, v.most_charged_bytes,
                  v.limits, v.leaks, v.shards);
}

/// What pictures need of a rank, beside its figures.
struct Detail {
  int rank = 0;
  std::vector<std::string> layers{};  // by the ids in the steps, rolled up
  std::vector<ledger::KeptStep> steps{};
  std::map<std::pair<std::string, std::string>, Bytes> subtree_max_bytes{};  // by space and layer, idle ones too
  std::vector<MetricFigures> metrics{};
  std::vector<WindowValues> series{};  // of the steps
};
inline auto fields(Detail& v) { return std::tie(v.rank, v.layers, v.steps, v.subtree_max_bytes, v.metrics, v.series); }

struct Merged {
  // On the wire, 0 and false are absent, and must not come back as the defaults.
  ReportOptions options{.rank = {}, .space = {}, .top = 0, .sort = {}, .pictures = false};
  std::vector<RankFigures> ranks;  // in order; without spaces if the options say brief
  std::map<std::string, SpaceAcross> spaces;
  std::vector<int> missing_ranks;
  std::vector<std::string> notices;
  std::vector<Standing> standings;   // in order of rank
  std::optional<RankFigures> focus;  // the dead rank, or with `now` the running one, that a report leads with
  std::vector<Detail> details;  // in order of rank; if the options say brief, only each space's worst and the focus
  std::optional<Prediction> prediction;

  /// The highest peak first.
  [[nodiscard]] std::vector<const SpaceAcross*> spaces_by_peak() const;
};
inline auto fields(Merged& v) {
  return std::tie(v.options, v.ranks, v.spaces, v.missing_ranks, v.notices, v.standings, v.focus, v.details,
                  v.prediction);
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

/// Where ranks have one GPU at most, under different numbers, this makes them one space `cuda`, so that ranks are
/// compared.
std::optional<Merged> with_devices_as_one(const Merged& merged);
/// The same however many each has. Its worst is the fullest GPU.
Merged devices_as_one(Merged merged);

}  // namespace layermem::analysis
