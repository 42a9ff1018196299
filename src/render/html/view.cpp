#include "analysis/deaths.hpp"
#include "analysis/timeline.hpp"
#include "model/limits.hpp"
#include "model/statistics.hpp"
#include "render/html/html.hpp"
#include "render/text/document.hpp"
#include "support/text.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

namespace layermem::render {
namespace {

/// The view's layers, which its frames name by their places.
class Layers {
 public:
  explicit Layers(const SpaceFigures& space) {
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
  }

  absl::flat_hash_map<std::string, std::size_t> places_;
  Json list_ = Json::array();
};

/// A frame is its ordinal, layer, phase or -1, and reserved bytes; and then a layer, a role and bytes for each shift.
Json data_of_frames(const analysis::StepTrace& trace, const std::vector<analysis::Frame>& frames,
                    const analysis::Detail& detail, Layers& layers) {
  return list_of(frames, [&](const analysis::Frame& frame) {
    const analysis::StepTrace::Call& call = trace.calls[frame.instant.call];
    const std::optional<Phase> phase = call.phase;
    Json json = {frame.ordinal, layers.place_of(detail.layers.at(call.layer)), phase ? static_cast<int>(*phase) : -1,
                 frame.reserved};
    for (const auto& [layer, role, bytes] : frame.shifts) {
      json.insert(json.end(), {layers.place_of(detail.layers[layer]), static_cast<int>(role), bytes});
    }
    return json;
  });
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
  Layers layers(space);
  const auto data_of_step = [&](const ledger::KeptStep& step) -> Json {
    const analysis::StepTrace trace = analysis::trace_of(step, detail.layers.size());
    const auto frames = analysis::frames_of(trace, own_name, most_shifts);
    const auto failure = std::ranges::find_if(frames, &analysis::Frame::is_last_failure);
    return {{"number", step.number},
            {"failure", failure == frames.end() ? -1 : failure - frames.begin()},
            {"frames", data_of_frames(trace, frames, detail, layers)}};
  };
  const auto data_of_moment = [](const Moment& moment) {
    return json_of_moment({moment.step, printable(moment.layer), moment.phase});
  };
  const auto data_of_entry = [](const StepFigures& steps) {
    return Json::array({steps.first, steps.count, steps.peak_bytes, steps.live_bytes});
  };
  const auto data_of_advice = [](const analysis::Advice& advice) {
    return Json::array({advice.role ? name_of(*advice.role) : "", advice.label, printable(advice.message)});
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
      {"split_steps", figures.quality.split_steps},
      {"peak", space.peak_bytes},
      {"peak_at", or_null(space.peak_at, data_of_moment)},
      {"live", space.live_bytes},
      {"limit", limit},
      {"failure", failure},
      {"advice", list_of(analysis::advice_on(space, summary.findings), data_of_advice)},
      {"readings", list_of(readings_of(space), printable)},
      {"subtrees", subtrees},
      {"steps", list_of(detail.steps, data_of_step)},
      {"series", list_of(space.series, data_of_entry)},
      {"windows", list_of(detail.series, [](const auto& entry) { return Json::array({entry.first, entry.count}); })},
      {"metrics", data_of_metrics(detail, own_name)}};
  json["layers"] = layers.take();
  return json;
}

}  // namespace layermem::render
