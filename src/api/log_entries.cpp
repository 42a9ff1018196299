#include "api/log_entries.hpp"

#include "model/samples.hpp"
#include "model/space.hpp"

#include <set>

namespace layermem::api {
namespace {

/// The fullest GPU, or without one the host.
std::string leading_space(const std::vector<MetricFigures>& metrics, const Windows& windows) {
  std::pair<double, std::string> fullest{-1, model::host_name};
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    const Statistic statistic = windows.of(i);
    if (memory_metric(metrics[i]) == MemoryMetric::active && model::is_device(metrics[i].device) &&
        statistic.samples != 0 && statistic.value > fullest.first) {
      fullest = {statistic.value, metrics[i].device};
    }
  }
  return fullest.second;
}

void add_memory(Entries& entries, const MetricFigures& metric, double value) {
  const std::string key = "memory/" + metric.name;
  if (metric.kind != MetricKind::peak) {
    entries.emplace_back(key, value);
    return;
  }
  entries.emplace_back(key + "(GiB)", value / (1 << 30));
  if (metric.capacity > 0) entries.emplace_back(key + "(%)", 100 * value / metric.capacity);
}

void add_energy(Entries& entries, const std::vector<MetricFigures>& metrics, const Windows& windows, int world_size) {
  if (std::ranges::none_of(metrics, is_energy)) return;
  const std::array ranks{RankFigures{.world_size = world_size, .metrics = metrics, .windows = {{"", windows}}}};
  const auto add = [&](const std::string& prefix, const model::Energy& energy) {
    if (energy.is_known())
      entries.insert(entries.end(), {{prefix + "joules", energy.joules_each}, {prefix + "watts", energy.watts}});
  };
  for (const model::WindowEnergy& window : model::energy_of(ranks)) {
    add("energy/", window.total);
    if (window.joules_per_sample) entries.emplace_back("energy/joules_per_sample", *window.joules_per_sample);
    if (window.joules_per_token) entries.emplace_back("energy/joules_per_token", *window.joules_per_token);
    bool is_short = false;
    for (const model::Sample& device : window.devices) {
      model::Energy one;
      one.add(device);
      add("energy/" + device.metric->device + "/", one);
      is_short |= !one.is_known() || device.statistic.seconds < device.metric->update_seconds;
    }
    entries.emplace_back("energy/too_short", is_short);
  }
}

}  // namespace

Entries entries_of(const std::vector<MetricFigures>& metrics, const Windows& windows, int world_size) {
  Entries entries{{"time_metrics/end_to_end(s)", windows.seconds / static_cast<double>(windows.count)}};
  const std::string space = leading_space(metrics, windows);
  std::set<std::string_view> names;  // the first of a name keeps it, so that no key changes as others come
  for (std::size_t i = 0; i < metrics.size(); ++i) {
    const MetricFigures& metric = metrics[i];
    const Statistic statistic = statistic_in(windows, i, metric);
    const bool is_first = names.insert(metric.name).second;
    if (statistic.samples == 0 || is_energy(metric)) continue;
    if (memory_metric(metric)) {
      if (metric.device == space) add_memory(entries, metric, statistic.value);
      continue;
    }
    std::string key = metric.name;
    for (const std::string& part : {metric.layer, metric.device}) {
      if (!is_first && !part.empty()) key += "/" + part;
    }
    entries.emplace_back(std::move(key), typical(statistic, metric.kind));
  }
  add_energy(entries, metrics, windows, world_size);
  return entries;
}

}  // namespace layermem::api
