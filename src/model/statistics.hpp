// The arithmetic of windows, and the names of layermem's own windows and metrics.
#pragma once

#include "model/ids.hpp"

#include <layermem/window_figures.hpp>

#include <algorithm>
#include <optional>
#include <string_view>

namespace layermem {

inline constexpr WindowId run_window{0}, step_window{1};
inline constexpr std::array own_windows{"run", "step"};
inline constexpr std::uint32_t most_windows = 256, most_metrics = 4096;

/// The ledger measures these in each space, which is their device.
enum class MemoryMetric : std::uint8_t { active, reserved, retries, failures };
inline constexpr std::array memory_metrics{"max_active", "max_reserved", "num_alloc_retries", "num_ooms"};

inline std::optional<MemoryMetric> memory_metric(const MetricFigures& metric) {
  const auto* found = std::ranges::find(memory_metrics, metric.name);
  if (found == memory_metrics.end() || metric.device.empty() || !metric.device_id.empty()) return std::nullopt;
  return static_cast<MemoryMetric>(found - memory_metrics.begin());
}

/// Its name goes on with the kind of device: gpu, cpu or dram.
inline constexpr std::string_view energy_prefix = "energy.";

inline bool is_energy(const MetricFigures& metric) {
  return metric.name.starts_with(energy_prefix) && metric.unit == "J" && metric.kind == MetricKind::counter;
}

inline void join(Statistic& into, const Statistic& later, MetricKind kind) {
  if (later.samples == 0) return;
  into.max = into.samples == 0 ? later.max : std::max(into.max, later.max);
  into.samples = std::max(into.samples + later.samples, later.samples);
  const double weight = static_cast<double>(later.samples) / static_cast<double>(into.samples);
  into.value = is_summed(kind)            ? into.value + later.value
               : kind == MetricKind::peak ? into.max
                                          : into.value + (later.value - into.value) * weight;
  into.seconds += later.seconds;
  into.short_windows += later.short_windows;
}

/// `metrics` has an entry for each statistic of `later`.
inline void join(Windows& into, const Windows& later, const std::vector<MetricFigures>& metrics) {
  if (into.count == 0) into.first = later.first;
  into.count += later.count;
  into.step = later.step;
  into.seconds += later.seconds;
  into.longest_seconds = std::max(into.longest_seconds, later.longest_seconds);
  into.statistics.resize(std::max(into.statistics.size(), later.statistics.size()));
  for (std::size_t i = 0; i < later.statistics.size(); ++i)
    join(into.statistics[i], later.statistics[i], metrics[i].kind);
}

template <class Value>
void erase_place(std::size_t place, std::vector<Value>& by_metric) {
  if (place < by_metric.size()) by_metric.erase(by_metric.begin() + static_cast<std::ptrdiff_t>(place));
}

inline void erase_metric(std::size_t place, std::vector<MetricFigures>& metrics, std::vector<WindowFigures>& windows) {
  erase_place(place, metrics);
  for (WindowFigures& window : windows) {
    erase_place(place, window.all.statistics);
    erase_place(place, window.latest.statistics);
    for (WindowValues& entry : window.series) erase_place(place, entry.values);
  }
}

/// Nothing was added to a counter in the windows before its first use. A device's was not being read then.
inline Statistic statistic_in(const Windows& windows, std::size_t place, const MetricFigures& metric) {
  Statistic statistic = windows.of(place);
  if (statistic.samples != 0 && is_summed(metric.kind) && metric.device_id.empty() && metric.unavailable.empty())
    statistic.samples = std::max(statistic.samples, windows.count);
  return statistic;
}

/// A gauge's mean, a peak's highest, or the mean of the windows' sums.
inline double typical(const Statistic& statistic, MetricKind kind) {
  return is_summed(kind) ? statistic.value / static_cast<double>(statistic.samples) : statistic.value;
}

}  // namespace layermem
