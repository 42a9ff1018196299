// Adds the values of metrics up into the windows that are open.
#pragma once

#include "ledger/change.hpp"
#include "model/figure_fields.hpp"
#include "model/statistics.hpp"

#include <deque>
#include <map>
#include <utility>

namespace layermem::ledger {

struct OpenWindow {
  Time since = 0;
  std::vector<Statistic> statistics{};
};
void fields(OpenWindow& v, auto&& f) { f(1, v.since), f(2, v.statistics); }

/// A metric is listed once it has a value or a reason.
struct ListedMetric {
  std::uint32_t place = 0;
  Time since = 0;
};
void fields(ListedMetric& v, auto&& f) { f(1, v.place), f(2, v.since); }

/// What the tally needs, beside its figures, to go on.
struct StoredWindows {
  std::map<MetricId, MetricFigures> definitions;
  std::map<MetricId, ListedMetric> listed;
  std::map<WindowId, std::string> names;
  std::map<WindowId, std::uint32_t> places;  // of the windows that have begun
  std::map<WindowId, OpenWindow> open;
  Time now = 0;
  std::uint64_t discards = 0;  // each moves the places of metrics
};
void fields(StoredWindows& v, auto&& f) {
  f(1, v.definitions), f(2, v.listed), f(3, v.names), f(4, v.places), f(5, v.open), f(6, v.now), f(7, v.discards);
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

  void define(MetricId id, MetricFigures metric);
  void name(WindowId id, std::string name) { stored_.names[id] = std::move(name); }
  [[nodiscard]] bool has_metric(MetricId id) const { return stored_.definitions.contains(id); }
  [[nodiscard]] bool has_window(WindowId id) const { return id < own_windows.size() || stored_.names.contains(id); }
  [[nodiscard]] bool is_open(WindowId id) const { return stored_.open.contains(id); }

  /// Lists it. Null if there is no such metric.
  MetricFigures* list(MetricId id);
  void measure(MetricId id, double value);
  /// With no reason, the metric is discarded.
  void make_unavailable(MetricId id, const std::string& reason);
  /// A metric's sum since the start.
  [[nodiscard]] double total(MetricId id) const;

  /// Threads read the clock before they append, so times may come out of order.
  void advance(Time time) { stored_.now = std::max(stored_.now, time); }
  void begin(WindowId id);
  /// `step` is how many have ended.
  void end(WindowId id, std::uint64_t step);
  /// At stop: what is left of the last step is no step.
  void end_users_windows(std::uint64_t step);

  /// Those that have ended since the last call, for loggers. Where they are very many, the last are joined.
  std::deque<EndedWindow> take_ended() { return std::exchange(ended_, {}); }
  void forget_ended() { ended_.clear(); }

 private:
  void discard(MetricId id);

  std::vector<MetricFigures> metrics_;
  std::vector<WindowFigures> windows_;
  StoredWindows stored_;
  std::deque<EndedWindow> ended_;
};

}  // namespace layermem::ledger
