// The JSON of windows, metrics and energy; docs/reference/json.md describes it.
#include "render/json/json.hpp"

#include <absl/strings/str_join.h>

#include <cmath>

namespace layermem::render {
namespace {

/// Whole numbers are written as such, so that bytes are integers.
Json number(double value) {
  if (std::isnan(value)) return {};
  return value == std::floor(value) && std::abs(value) < 0x1p53 ? Json(static_cast<std::int64_t>(value)) : Json(value);
}

Json number_if(bool is_known, double value) { return is_known ? number(value) : Json(); }

Json json_of_window(const WindowFigures& window) {
  const auto json_of_entry = [](const WindowValues& entry) -> Json {
    return {{"first", entry.first}, {"count", entry.count}, {"seconds", entry.seconds}};
  };
  return {{"count", window.all.count},
          {"seconds", window.all.seconds},
          {"longest_seconds", window.all.longest_seconds},
          {"series", list_of(window.series, json_of_entry)}};
}

Json json_in_window(const MetricFigures& metric, std::size_t place, const WindowFigures& window) {
  const Statistic all = statistic_in(window.all, place, metric), latest = window.latest.of(place);
  if (all.samples == 0 || (is_energy(metric) && all.value <= 0)) return {};
  const auto value_in = [&](const WindowValues& entry) {
    return place < entry.values.size() ? number(entry.values[place]) : Json();
  };
  return {{"mean", number_if(metric.kind != MetricKind::peak, typical(all, metric.kind))},
          {"max", number(all.max)},
          {"total", number_if(is_summed(metric.kind), all.value)},
          {"latest", number_if(latest.samples != 0, latest.value)},
          {"share_of_capacity", number_if(metric.capacity > 0, all.max / metric.capacity)},
          {"series", list_of(window.series, value_in)}};
}

Json json_of_metric(const RankFigures& rank, const MetricFigures& metric) {
  Json windows = Json::object();
  for (const WindowFigures& window : rank.windows) {
    windows[window.name] = json_in_window(metric, &metric - rank.metrics.data(), window);
  }
  return {{"name", metric.name},
          {"unit", metric.unit},
          {"kind", name_of(metric.kind)},
          {"scope", metric.scope()},
          {"layer", or_null(metric.layer)},
          {"device", or_null(metric.device)},
          {"device_id", or_null(metric.device_id)},
          {"method", or_null(metric.method)},
          {"capacity", number_if(metric.capacity > 0, metric.capacity)},
          {"unavailable", or_null(metric.unavailable)},
          {"windows", windows}};
}

Json json_of_sum(const model::Energy& energy) {
  return {{"joules", number_if(energy.is_known(), energy.joules)},
          {"watts", number_if(energy.is_known(), energy.watts)},
          {"joules_each", number_if(energy.is_known(), energy.joules_each)},
          {"short_windows", energy.short_windows},
          {"integrated", energy.integrated}};
}

Json json_of_device(const model::Sample& device) {
  model::Energy energy;
  energy.add(device);
  Json json = {{"kind", model::kind_of_energy(*device.metric)},
               {"device", device.metric->device},
               {"device_id", device.metric->device_id},
               {"host", device.rank->host},
               {"rank", device.rank->rank},
               {"seconds", device.statistic.seconds}};
  json.update(json_of_sum(energy));
  return json;
}

Json why_no_energy(const RankFigures& rank) {
  if (std::ranges::none_of(rank.metrics, is_energy)) return "it is measured only with --energy";
  std::vector<std::string> reasons;
  for (const MetricFigures& metric : rank.metrics) {
    if (is_energy(metric) && !metric.unavailable.empty() && std::ranges::count(reasons, metric.unavailable) == 0) {
      reasons.push_back(metric.unavailable);
    }
  }
  return or_null(absl::StrJoin(reasons, "; "));
}

Json json_of_figure(const analysis::MeanAndWorst& figure) {
  return {{"mean", number(figure.mean)}, {"worst", number(figure.worst)}, {"worst_rank", figure.worst_rank}};
}

}  // namespace

Json json_of_energy(std::span<const model::WindowEnergy> windows) {
  Json json;
  for (const model::WindowEnergy& window : windows) {
    Json& one = json[window.name] = json_of_sum(window.total);
    one.update({{"count", window.count},
                {"joules_per_sample", or_null(window.joules_per_sample)},
                {"joules_per_token", or_null(window.joules_per_token)},
                {"devices", list_of(window.devices, json_of_device)}});
  }
  return json;
}

Json json_of_monitors(const RankFigures& rank) {
  Json windows = Json::object();
  for (const WindowFigures& window : rank.windows) windows[window.name] = json_of_window(window);
  return {{"windows", windows},
          {"metrics", list_of(rank.metrics, [&](const MetricFigures& metric) { return json_of_metric(rank, metric); })},
          {"energy", json_of_energy(model::energy_of({&rank, 1}))},
          {"energy_unavailable", why_no_energy(rank)}};
}

Json json_of_windows(std::span<const analysis::WindowAcross> windows) {
  const auto json_of_all = [](const analysis::MetricAcross& all) {
    Json json = {{"name", all.metric->name},
                 {"unit", all.metric->unit},
                 {"layer", or_null(all.metric->layer)},
                 {"device", or_null(all.device)}};
    json.update(json_of_figure(all.typical));
    json.update({{"max", number(all.max)}, {"total", number_if(is_summed(all.metric->kind), all.total)}});
    return json;
  };
  Json json = Json::object();
  for (const analysis::WindowAcross& window : windows) {
    json[window.name] = {{"count", window.count},
                         {"seconds", json_of_figure(window.seconds)},
                         {"metrics", list_of(window.metrics, json_of_all)}};
  }
  return json;
}

}  // namespace layermem::render
