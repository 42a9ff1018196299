// What a profile says about windows and metrics, as plain values.
// docs/reference/monitors.md defines each figure.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace layermem {

/// In the order of layermem_metric_kind.
enum class MetricKind : std::uint8_t { gauge, peak, counter, timer };

constexpr const char* name_of(MetricKind kind) {
  constexpr std::array names{"gauge", "peak", "counter", "timer"};
  return names.at(static_cast<std::size_t>(kind));
}

constexpr bool is_summed(MetricKind kind) { return kind == MetricKind::counter || kind == MetricKind::timer; }

/// See layermem_metric.
struct MetricFigures {
  std::string name, unit;
  MetricKind kind{};
  std::string layer{}, device{}, device_id{}, method{};
  double update_seconds = 0;
  double capacity = 0;        ///< Of memory; 0 if it is not known.
  std::string unavailable{};  ///< Why it could not be read, the last time.

  [[nodiscard]] const char* scope() const {
    return !device_id.empty() ? "device" : layer.empty() ? "process" : "layer";
  }
};

/// One metric over one or more windows.
struct Statistic {
  std::uint64_t samples = 0;        ///< Values, or if it is summed, windows. With none, the rest means nothing.
  double value = 0;                 ///< A gauge's mean, a peak's highest, or the sum.
  double max = 0;                   ///< The highest value; if it is summed, the highest sum of one window.
  double seconds = 0;               ///< For how long it was measured.
  std::uint64_t short_windows = 0;  ///< Those that were shorter than its update.
};

/// `count` consecutive windows of one name, the first of which had the ordinal `first`.
struct Windows {
  std::uint64_t first = 0, count = 0;
  std::uint64_t step = 0;  ///< How many steps had ended by the end of the last.
  double seconds = 0, longest_seconds = 0;
  std::vector<Statistic> statistics{};  ///< By the metric's place in RankFigures::metrics; the last may be missing.

  [[nodiscard]] Statistic of(std::size_t metric) const {
    return metric < statistics.size() ? statistics[metric] : Statistic{};
  }
};

/// The same with only each statistic's `value`, or NaN where it has none.
struct WindowValues {
  std::uint64_t first = 0, count = 0;
  double seconds = 0;
  std::vector<double> values{};
};

struct WindowFigures {
  std::string name;
  Windows all{}, latest{};  ///< Of those that have ended. `run` ends at the last event.
  std::vector<WindowValues> series{};
};

}  // namespace layermem
