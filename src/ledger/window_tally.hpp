// Adds the values of metrics up into the windows that are open.
#pragma once

#include "model/figure_fields.hpp"
#include "model/statistics.hpp"

#include <deque>
#include <map>
#include <utility>

namespace layermem::ledger {

/// Nanoseconds on the monotonic clock.
using Time = std::uint64_t;

struct OpenWindow {
  Time since = 0;
  std::vector<Statistic> statistics{};
};
inline auto fields(OpenWindow& v) { return std::tie(v.since, v.statistics); }

/// A metric is listed once it has a value or a reason.
struct ListedMetric {
  std::uint32_t place = 0;
  Time since = 0;
};
inline auto fields(ListedMetric& v) { return std::tie(v.place, v.since); }

/// What the tally needs, beside its figures, to go on. The keys are ids.
struct StoredWindows {
  std::map<std::uint32_t, MetricFigures> definitions;
  std::map<std::uint32_t, ListedMetric> listed;
  std::map<std::uint32_t, std::string> names;
  std::map<std::uint32_t, std::uint32_t> places;  // of the windows that have begun
  std::map<std::uint32_t, OpenWindow> open;
  Time now = 0;
  std::uint64_t discards = 0;  // each moves the places of metrics
};
inline auto fields(StoredWindows& v) {
  return std::tie(v.definitions, v.listed, v.names, v.places, v.open, v.now, v.discards);
}

struct EndedWindow {
  std::string name;
  Windows figures;
};

/// Functions that take an id ignore one that has not been defined or named.
class WindowTally {
 public:
  WindowTally() = default;
  /// Takes the metrics and windows out of `rank`. Throws Error if they do not fit `stored`.
  WindowTally(RankFigures& rank, StoredWindows stored);

  [[nodiscard]] const StoredWindows& store() const { return stored_; }
  [[nodiscard]] const std::vector<MetricFigures>& metrics() const { return metrics_; }
  /// Ends the run, and moves the figures into `rank`.
  void finish(RankFigures& rank, std::uint64_t step) &&;

  void define(std::uint32_t id, MetricFigures metric);
  void name(std::uint32_t id, std::string name) { stored_.names[id] = std::move(name); }
  [[nodiscard]] bool has_metric(std::uint32_t id) const { return stored_.definitions.contains(id); }
  [[nodiscard]] bool has_window(std::uint32_t id) const {
    return id < own_windows.size() || stored_.names.contains(id);
  }
  [[nodiscard]] bool is_open(std::uint32_t id) const { return stored_.open.contains(id); }

  /// Lists it. Null if there is no such metric.
  MetricFigures* list(std::uint32_t id);
  void measure(std::uint32_t id, double value);
  void discard(std::uint32_t id);
  /// A metric's sum since the start.
  [[nodiscard]] double total(std::uint32_t id) const;

  /// Threads read the clock before they append, so times may come out of order.
  void advance(Time time) { stored_.now = std::max(stored_.now, time); }
  void begin(std::uint32_t id);
  /// `step` is how many have ended.
  void end(std::uint32_t id, std::uint64_t step);
  /// At stop: what is left of the last step is no step.
  void end_users_windows(std::uint64_t step);

  /// Those that have ended since the last call, for loggers. Where they are very many, the last are joined.
  std::deque<EndedWindow> take_ended() { return std::exchange(ended_, {}); }
  void forget_ended() { ended_.clear(); }

 private:
  std::vector<MetricFigures> metrics_;
  std::vector<WindowFigures> windows_;
  StoredWindows stored_;
  std::deque<EndedWindow> ended_;
};

}  // namespace layermem::ledger
