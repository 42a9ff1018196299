#include "ledger/window_tally.hpp"

#include "ledger/series.hpp"

#include <layermem/report.hpp>

#include <cmath>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_window_entries = 256, most_metrics_in_series = 128, most_ended = 1024;

double seconds_from(Time since, Time now) { return since < now ? static_cast<double>(now - since) / 1e9 : 0; }

void add_to_series(std::vector<WindowValues>& series, const Windows& one, const std::vector<MetricFigures>& metrics) {
  WindowValues entry{one.first, 1, one.seconds};
  for (const Statistic& statistic : one.statistics) {
    if (entry.values.size() < most_metrics_in_series) entry.values.push_back(statistic.samples ? statistic.value : NAN);
  }
  append_thinning(series, entry, most_window_entries, [&](WindowValues& into, const WindowValues& later) {
    const auto statistic_of = [](double value, std::uint64_t count) {
      return std::isnan(value) ? Statistic{} : Statistic{count, value, value};
    };
    into.values.resize(std::max(into.values.size(), later.values.size()), NAN);
    for (std::size_t i = 0; i < later.values.size(); ++i) {
      Statistic both = statistic_of(into.values[i], into.count);
      join(both, statistic_of(later.values[i], later.count), metrics[i].kind);
      if (both.samples != 0) into.values[i] = both.value;
    }
    into.count += later.count;
    into.seconds += later.seconds;
  });
}

}  // namespace

WindowTally::WindowTally(RankFigures& rank, StoredWindows stored)
    : metrics_(std::exchange(rank.metrics, {})), windows_(std::exchange(rank.windows, {})), stored_(std::move(stored)) {
  std::vector<bool> taken(metrics_.size());
  bool fits = true;
  for (const auto& [id, listed] : stored_.listed) {
    fits = fits && listed.place < taken.size() && !taken[listed.place];
    if (fits) taken[listed.place] = true;
  }
  for (const auto& [id, place] : stored_.places) fits = fits && place < windows_.size();
  for (const auto& [id, open] : stored_.open) {
    fits = fits && stored_.places.contains(id) && open.statistics.size() <= metrics_.size();
  }
  if (!fits) throw Error("windows that do not fit their metrics");
  if (is_open(run_window)) windows_[stored_.places[run_window]] = {own_windows[run_window]};
}

void WindowTally::finish(RankFigures& rank, std::uint64_t step) && {
  end(run_window, step);
  rank.metrics = std::move(metrics_);
  rank.windows = std::move(windows_);
}

void WindowTally::define(MetricId id, MetricFigures metric) {
  if (const auto listed = stored_.listed.find(id); listed != stored_.listed.end()) {
    metrics_[listed->second.place] = metric;
  }
  stored_.definitions[id] = std::move(metric);
}

MetricFigures* WindowTally::list(MetricId id) {
  if (const auto listed = stored_.listed.find(id); listed != stored_.listed.end())
    return &metrics_[listed->second.place];
  if (!has_metric(id)) return nullptr;
  stored_.listed[id] = {static_cast<std::uint32_t>(metrics_.size()), stored_.now};
  return &metrics_.emplace_back(stored_.definitions[id]);
}

void WindowTally::measure(MetricId id, double value) {
  MetricFigures* metric = list(id);
  if (metric == nullptr) return;
  metric->unavailable.clear();
  for (auto& [window, open] : stored_.open) {
    open.statistics.resize(metrics_.size());
    join(open.statistics[metric - metrics_.data()], {1, value, value}, metric->kind);
  }
}

void WindowTally::make_unavailable(MetricId id, const std::string& reason) {
  if (reason.empty()) return discard(id);
  if (MetricFigures* metric = list(id)) metric->unavailable = reason;
}

void WindowTally::discard(MetricId id) {
  const auto node = stored_.listed.extract(id);
  if (node.empty()) return;
  const std::uint32_t place = node.mapped().place;
  erase_metric(place, metrics_, windows_);
  for (auto& [other, listed] : stored_.listed) listed.place -= listed.place > place ? 1 : 0;
  for (auto& [window, open] : stored_.open) erase_place(place, open.statistics);
  for (EndedWindow& ended : ended_) erase_place(place, ended.figures.statistics);
  ++stored_.discards;
}

double WindowTally::total(MetricId id) const {
  const auto listed = stored_.listed.find(id);
  const auto run = stored_.open.find(run_window);
  if (listed == stored_.listed.end() || run == stored_.open.end()) return 0;
  const std::vector<Statistic>& statistics = run->second.statistics;
  return listed->second.place < statistics.size() ? statistics[listed->second.place].value : 0;
}

void WindowTally::begin(WindowId id) {
  if (!has_window(id)) return;
  if (stored_.places.try_emplace(id, static_cast<std::uint32_t>(windows_.size())).second) {
    windows_.push_back({id < own_windows.size() ? own_windows.at(id) : stored_.names[id]});
  }
  stored_.open[id] = {stored_.now};
}

void WindowTally::end(WindowId id, std::uint64_t step) {
  auto node = stored_.open.extract(id);
  if (node.empty()) return;
  OpenWindow& open = node.mapped();
  WindowFigures& window = windows_[stored_.places[id]];
  const double seconds = seconds_from(open.since, stored_.now);
  Windows& one = window.latest = {window.all.count + 1, 1, step, seconds, seconds, std::move(open.statistics)};
  one.statistics.resize(metrics_.size());
  for (const auto& [metric_id, listed] : stored_.listed) {
    const MetricFigures& metric = metrics_[listed.place];
    Statistic& statistic = one.statistics[listed.place];
    // Nothing was added to a counter that can be read: its sum is 0.
    if (is_summed(metric.kind) && (statistic.samples != 0 || metric.unavailable.empty())) {
      statistic = {1, statistic.value, statistic.value};
    }
    if (statistic.samples == 0) continue;
    statistic.seconds = seconds_from(std::max(open.since, listed.since), stored_.now);
    const bool is_short =
        statistic.seconds < metric.update_seconds || (metric.update_seconds > 0 && statistic.max == 0);
    statistic.short_windows = is_short ? 1 : 0;
  }
  join(window.all, one, metrics_);
  add_to_series(window.series, one, metrics_);
  const auto earlier = ended_.size() < most_ended
                           ? ended_.rend()
                           : std::ranges::find(ended_.rbegin(), ended_.rend(), window.name, &EndedWindow::name);
  if (earlier == ended_.rend()) {
    ended_.push_back({window.name, one});
  } else {
    join(earlier->figures, one, metrics_);
  }
}

void WindowTally::end_users_windows(std::uint64_t step) {
  while (!stored_.open.empty() && stored_.open.rbegin()->first > step_window) end(stored_.open.rbegin()->first, step);
}

}  // namespace layermem::ledger
