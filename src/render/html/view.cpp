#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "analysis/layout.hpp"
#include "analysis/symbols.hpp"
#include "analysis/timeline.hpp"
#include "model/limits.hpp"
#include "model/statistics.hpp"
#include "render/html/html.hpp"
#include "render/text/document.hpp"
#include "support/text.hpp"

#include <layermem/source.h>

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

namespace layermem::render {
namespace {

/// The view's layers, which its frames name by their places.
class Layers {
 public:
  Layers(const SpaceFigures& space, bool fold) : families_(analysis::families_of(space.layers, fold)) {
    for (const LayerFigures& layer : space.layers) add(layer);
  }
  std::size_t place_of(const std::string& name) {
    if (!places_.contains(name)) add({.name = name});
    return places_[name];
  }
  Json take() { return std::move(list_); }

 private:
  void add(const LayerFigures& layer) {
    places_[layer.name] = list_.size();
    list_.push_back({{"name", printable(layer.name)},
                     {"type", printable(layer.type)},
                     {"at_peak", layer.at_peak.values},
                     {"live", layer.live.values},
                     {"max", layer.max_bytes}});
    if (const std::string& family = families_.of(layer.name); family != layer.name)
      list_.back()["family"] = printable(family);
  }

  analysis::Families families_;
  absl::flat_hash_map<std::string, std::size_t> places_;
  Json list_ = Json::array();
};

/// The view's sites, which its frames and lists name by their places. The first is none, and the second is all those
/// that the page has no room for.
class Sites {
 public:
  static constexpr std::size_t none = 0, left_out = 1;

  std::size_t place_of(const Provenance& made) {
    if (!made.site && made.operator_name.empty()) return none;
    const auto [place, is_new] = places_.try_emplace(dump(json_of_provenance(made)), 2 + all_.size());
    if (is_new) all_.push_back(made);
    return place->second;
  }

  /// By their ids in that step, for the `most` that made the most bytes.
  absl::flat_hash_map<SiteId, std::size_t> places_of(const analysis::StepTrace& trace, const SiteTable& table,
                                                     std::size_t most) {
    std::map<SiteId, Bytes> sums;
    for (const analysis::StepTrace::Block& block : trace.blocks) sums[block.site] += block.bytes;
    std::vector<std::pair<SiteId, Bytes>> by_size(sums.begin(), sums.end());
    std::ranges::stable_sort(by_size, std::greater(), &std::pair<SiteId, Bytes>::second);
    std::vector<Provenance> kept(std::min(most, by_size.size()));
    std::vector<Provenance*> unnamed(kept.size());
    for (std::size_t i = 0; i < kept.size(); ++i) unnamed[i] = &(kept[i] = table.at(by_size[i].first));
    analysis::name_functions(unnamed);
    absl::flat_hash_map<SiteId, std::size_t> places;
    for (std::size_t i = 0; i < by_size.size(); ++i)
      places[by_size[i].first] = i < kept.size() ? place_of(kept[i]) : left_out;
    places[SiteId{}] = none;
    return places;
  }

  /// Each is its operator, its short form, and its whole file and function.
  [[nodiscard]] Json data() const {
    analysis::SiteNames names;
    for (const Provenance& made : all_) names.add(made);
    Json list = Json::array({Json::array({"", "", ""}), Json::array({"", "smaller sites", ""})});
    for (const Provenance& made : all_) {
      list.push_back(Json::array({printable(analysis::short_operator(made.operator_name)), printable(names.of(made)),
                                  made.site ? printable(made.site->function + " in " + made.site->file) : ""}));
    }
    return list;
  }

 private:
  absl::flat_hash_map<std::string, std::size_t> places_;
  std::vector<Provenance> all_;
};

/// An entry is its layer, role, bytes, site, count and shape. The layer is -1 for several, and the role for the rest.
Json data_of_lists(const std::optional<BlockLists>& lists, Layers& layers, Sites& sites) {
  if (!lists) return {};
  std::span<const BlockFigures> parts;
  const auto data_of = [&](const BlockFigures& entry) {
    return Json::array({entry.layer.empty() ? -1 : static_cast<std::int64_t>(layers.place_of(entry.layer)),
                        entry.role ? static_cast<int>(*entry.role) : -1, entry.bytes, sites.place_of(entry.made),
                        entry.count, printable(analysis::shape_of(entry, parts))});
  };
  const Json blocks = list_of(lists->blocks, data_of);
  parts = lists->blocks;
  return {{"blocks", blocks}, {"sites", list_of(lists->sites, data_of)}};
}

/// A frame is its ordinal, layer, phase or -1, and reserved bytes; and then for each shift a layer, a role, bytes, a
/// site and a count of blocks.
Json data_of_frames(const analysis::StepTrace& trace, const std::vector<analysis::Frame>& frames,
                    const analysis::Detail& detail, Layers& layers,
                    const absl::flat_hash_map<SiteId, std::size_t>& sites) {
  return list_of(frames, [&](const analysis::Frame& frame) {
    const analysis::StepTrace::Call& call = trace.calls[frame.instant.call];
    const std::optional<Phase> phase = call.phase;
    Json json = {frame.ordinal, layers.place_of(detail.layers.at(call.layer)), phase ? static_cast<int>(*phase) : -1,
                 frame.reserved};
    for (const auto& [layer, role, bytes, site, blocks] : frame.shifts) {
      json.insert(json.end(),
                  {layers.place_of(detail.layers[layer]), static_cast<int>(role), bytes, sites.at(site), blocks});
    }
    return json;
  });
}

/// A piece is its offset, span, bytes, count of blocks, layer, role and site. Only the `most` largest segments are
/// listed.
Json data_of_layout(const analysis::Layout& layout, const analysis::StepTrace& trace, const analysis::Detail& detail,
                    Layers& layers, const absl::flat_hash_map<SiteId, std::size_t>& sites, std::size_t most) {
  const auto data_of_piece = [&](const analysis::Layout::Piece& piece) {
    const analysis::StepTrace::Block& block = trace.blocks[piece.block];
    return Json::array({piece.offset, piece.span, piece.bytes, piece.count, layers.place_of(detail.layers[block.layer]),
                        static_cast<int>(block.role), sites.at(block.site)});
  };
  const auto data_of_segment = [&](const analysis::Layout::Segment& segment) {
    return Json::array({segment.range.size(), segment.free_bytes, segment.use.stream, segment.use.pool != 0,
                        (segment.use.flags & LAYERMEM_SEGMENT_EXPANDABLE) != 0,
                        list_of(segment.pieces, data_of_piece)});
  };
  const auto data_of_hole = [&](const analysis::Layout::Hole& hole) {
    return Json::array({hole.segment, hole.offset, hole.bytes, list_of(hole.pins, data_of_piece)});
  };
  std::vector<analysis::Layout::Hole> holes = layout.holes;
  std::erase_if(holes, [&](const analysis::Layout::Hole& hole) { return hole.segment >= most; });
  const std::span segments = std::span(layout.segments).first(std::min(most, layout.segments.size()));
  return {{"count", layout.segments.size()},
          {"reserved", layout.reserved_bytes},
          {"free", layout.free_bytes},
          {"empty", layout.empty_bytes},
          {"segments", list_of(segments, data_of_segment)},
          {"holes", list_of(holes, data_of_hole)}};
}

/// The places of the first and the last frame of each thinned stretch.
Json data_of_thinned(const std::vector<analysis::Frame>& frames) {
  Json list = Json::array();
  for (std::size_t i = 0; i < frames.size(); ++i) {
    if (!frames[i].is_thinned) continue;
    if (i == 0 || !frames[i - 1].is_thinned) list.push_back(Json::array({i, i}));
    list.back()[1] = i;
  }
  return list;
}

/// For each metric that was measured in the steps, what one step had in each entry of the series.
Json data_of_metrics(const analysis::Detail& detail, const std::string& space) {
  Json list = Json::array();
  if (detail.series.empty()) return list;
  const auto each = [](const WindowValues& entry, double sum) { return sum / static_cast<double>(entry.count); };
  list.push_back({{"name", "time"}, {"unit", "s"}, {"values", list_of(detail.series, [&](const auto& entry) {
                                                      return each(entry, entry.seconds);
                                                    })}});
  for (std::size_t i = 0; i < detail.metrics.size(); ++i) {
    const MetricFigures& metric = detail.metrics[i];
    const auto value_in = [&](const WindowValues& entry) {
      const double value = i < entry.values.size() ? entry.values[i] : NAN;
      return is_summed(metric.kind) ? each(entry, value) : value;
    };
    const std::optional<MemoryMetric> memory = memory_metric(metric);
    // Every program reads its libraries in step 1, and prints a little.
    const bool is_io = metric.name.starts_with("io.") && metric.unit == "bytes";
    const auto is_news = [&](const WindowValues& entry) {
      return is_io ? entry.first > 1 && value_in(entry) >= 1 << 16 : std::abs(value_in(entry)) > 0;
    };
    if (memory == MemoryMetric::active || (memory && metric.device != space) ||
        std::ranges::none_of(detail.series, is_news)) {
      continue;
    }
    list.push_back({{"name", printable(metric.name)},
                    {"owner", printable(metric.layer.empty() ? metric.device : metric.layer)},
                    {"unit", printable(metric.unit)},
                    {"values", list_of(detail.series, value_in)}});
  }
  return list;
}

}  // namespace

Json data_of_view(const Summary& summary, int rank, const SpaceFigures& space, std::size_t most_shifts) {
  const analysis::Merged& merged = summary.merged;
  const RankFigures& figures = *std::ranges::lower_bound(merged.ranks, rank, {}, &RankFigures::rank);
  const analysis::Detail& detail = *std::ranges::lower_bound(merged.details, rank, {}, &analysis::Detail::rank);
  const std::string& own_name = analysis::own_name(merged, rank, space.name);
  Layers layers(space, merged.options.fold);
  Sites sites;
  const auto data_of_step = [&](const ledger::KeptStep& step) -> Json {
    const analysis::StepTrace trace = analysis::trace_of(step, detail.layers.size());
    const auto frames = analysis::frames_of(trace, own_name, most_shifts);
    const auto failure = std::ranges::find_if(frames, &analysis::Frame::is_last_failure);
    std::uint64_t left_out = 0;
    for (const analysis::StepTrace::Thinned& stretch : trace.thinned) left_out += stretch.left_out;
    const auto places = sites.places_of(trace, step.sites, most_shifts / 40);
    Json layouts = Json::object();
    const auto add_layout = [&](const char* name, const analysis::Frame& frame) {
      if (const auto layout = analysis::layout_at(trace, own_name, frame.instant.end, 1 + most_shifts / 10))
        layouts[name] = data_of_layout(*layout, trace, detail, layers, places, most_shifts / 20);
    };
    const auto peak = std::ranges::find(frames, space.peak_bytes, &analysis::Frame::used);
    if (peak != frames.end() && step.number == space.peak_at.value_or(Moment{}).step) add_layout("at_peak", *peak);
    if (failure != frames.end()) add_layout("failure", *failure);
    return {{"number", step.number},
            {"layouts", layouts},
            {"request", failure == frames.end() ? 0 : failure->failed_bytes},
            {"thinned", data_of_thinned(frames)},
            {"left_out", left_out},
            {"failure", failure == frames.end() ? -1 : failure - frames.begin()},
            {"frames", data_of_frames(trace, frames, detail, layers, places)}};
  };
  const auto data_of_moment = [](const Moment& moment) {
    return json_of_moment({moment.step, printable(moment.layer), moment.phase, moment.activity});
  };
  const auto data_of_entry = [](const StepFigures& steps) {
    return Json::array({steps.first, steps.count, steps.peak_bytes, steps.live_bytes});
  };
  const auto data_of_hint = [](const analysis::Hint& hint) {
    return Json::array({hint.role ? name_of(*hint.role) : "", hint.label, printable(hint.message)});
  };
  Json subtrees = Json::array(), limit, failure;
  if (const Failure* fatal = analysis::fatal_failure(figures)) {
    failure = {{"is_here", fatal->space == own_name}, {"bytes", fatal->bytes}, {"live", fatal->live_bytes}};
  }
  for (const auto& [key, bytes] : detail.subtree_max_bytes) {
    if (key.first == own_name) subtrees.push_back(Json::array({printable(key.second), bytes}));
  }
  if (!space.limits.empty()) {
    const Limit lowest = std::ranges::min(space.limits, {}, &Limit::bytes);
    limit = {{"bytes", lowest.bytes}, {"text", describe(lowest)}};
  }
  Json json = {
      {"rank", rank},
      {"state", name_of(figures.state)},
      {"where", printable(where(figures))},
      {"step_count", figures.steps},
      {"no_sites", analysis::why_no_sites(figures)},
      {"steady", analysis::steady_peak_line(space)},
      {"activities", analysis::activity_peaks(space)},
      {"lists",
       {{"at_peak", data_of_lists(space.blocks_at_peak, layers, sites)},
        {"live", data_of_lists(space.blocks_live, layers, sites)}}},
      {"peak", space.peak_bytes},
      {"peak_at", or_null(space.peak_at, data_of_moment)},
      {"live", space.live_bytes},
      {"limit", limit},
      {"failure", failure},
      {"hints", merged.prediction ? Json::array()
                                  : list_of(analysis::hints_on(space, summary.findings, summary.advice), data_of_hint)},
      {"readings", merged.prediction ? Json::array() : list_of(readings_of(space), printable)},
      {"subtrees", subtrees},
      {"steps", list_of(detail.steps, data_of_step)},
      {"series", list_of(space.series, data_of_entry)},
      {"windows", list_of(detail.series, [](const auto& entry) { return Json::array({entry.first, entry.count}); })},
      {"metrics", data_of_metrics(detail, own_name)}};
  if (detail.step_before) {
    json["steps"].front()["name"] = "After the changes";
    Json before = data_of_step(*detail.step_before);
    before.update({{"name", "Before the changes"}, {"number", 0}});
    json["steps"].insert(json["steps"].begin(), before);
  }
  json["layers"] = layers.take();
  json["sites"] = sites.data();
  return json;
}

}  // namespace layermem::render
