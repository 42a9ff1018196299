// The tables of windows, of their metrics and of their energy.
#include "model/space.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <cmath>

namespace layermem::render {
namespace {

using analysis::MetricAcross;
using analysis::WindowAcross;

/// Three digits, or all of a whole part that has more.
std::string digits(double value) {
  return std::abs(value) >= 999.5 && std::abs(value) < 1e15 ? absl::StrFormat("%.0f", value)
                                                            : absl::StrFormat("%.3g", value);
}

/// In the largest of `units` that it fills, or else in the first.
std::string scaled(double value, std::initializer_list<std::pair<double, const char*>> units) {
  auto [size, name] = *units.begin();
  for (const auto& unit : units) {
    if (std::abs(value) >= unit.first * 0.9995) std::tie(size, name) = unit;
  }
  return digits(value / size) + " " + name;
}

std::string show(double value, const std::string& unit) {
  if (unit == "bytes" && value >= 0 && value < 0x1p62) return format_size(std::llround(value));
  if (unit == "us" || unit == "ms") return show(value * (unit == "us" ? 1e-6 : 1e-3), "s");
  if (unit == "s" && value != 0) return scaled(value, {{1e-6, "µs"}, {1e-3, "ms"}, {1, "s"}, {60, "min"}, {3600, "h"}});
  if (unit == "J") return scaled(value, {{1e-6, "µJ"}, {1e-3, "mJ"}, {1, "J"}, {1e3, "kJ"}, {1e6, "MJ"}, {1e9, "GJ"}});
  if (unit == "W") return scaled(value, {{1, "W"}, {1e3, "kW"}, {1e6, "MW"}});
  return digits(value) + (unit.empty() || unit == "%" ? "" : " ") + unit;
}

std::string label_of(const std::string& window, std::uint64_t count) {
  return window == own_windows[run_window] ? window : absl::StrFormat("%s ×%d", window, count);
}

std::string on_rank(const analysis::MeanAndWorst& figure) { return absl::StrFormat(" (%d)", figure.worst_rank); }

const MetricAcross* find(const WindowAcross& window, MemoryMetric metric, const std::string& device) {
  const auto found = std::ranges::find_if(window.metrics, [&](const MetricAcross& each) {
    return each.device == device && memory_metric(*each.metric) == metric;
  });
  return found == window.metrics.end() ? nullptr : &*found;
}

void add_peak(Row& row, const MetricAcross* peak, bool many) {
  if (many) row.push_back(peak == nullptr ? "n/a" : show(peak->typical.mean, "bytes"));
  if (peak == nullptr) return row.push_back("n/a");
  const double share = peak->metric->capacity > 0 ? 100 * peak->typical.worst / peak->metric->capacity : NAN;
  row.push_back(show(peak->typical.worst, "bytes") +
                (std::isnan(share)          ? ""
                 : share > 0 && share < 0.5 ? " <1%"
                                            : absl::StrFormat(" %2.0f%%", share)) +
                (many ? on_rank(peak->typical) : ""));
}

Table window_table(const analysis::Merged& merged, const std::vector<WindowAcross>& windows) {
  const bool many = merged.ranks.size() > 1;
  // A GPU if there is one, or else the host.
  model::Space shown;
  const auto rating = [](const model::Space& each) {
    return std::pair(each.kind == model::Space::device, each.kind == model::Space::host);
  };
  for (const MetricAcross& all : windows.front().metrics) {
    const model::Space other = model::Space::of(all.device);
    if (memory_metric(*all.metric) == MemoryMetric::active && (shown.vendor.empty() || rating(other) > rating(shown)))
      shown = other;
  }
  const std::string space = shown.vendor.empty() ? model::host_name : shown.name();
  Table table{{{"Windows, " + space, Column::words}}, {}};
  for (const char* heading : {"time", "max active", "max reserved"}) {
    table.columns.push_back({heading});
    if (many) table.columns.push_back({"worst (rank)"});
  }
  table.columns.insert(table.columns.end(), {{"retries"}, {"OOMs"}});
  for (const WindowAcross& window : std::span(windows).first(shown_rows(windows.size(), merged.options))) {
    Row& row = table.rows.emplace_back(Row{label_of(window.name, window.count), show(window.seconds.mean, "s")});
    if (many) row.push_back(show(window.seconds.worst, "s") + on_rank(window.seconds));
    for (const MemoryMetric metric : {MemoryMetric::active, MemoryMetric::reserved})
      add_peak(row, find(window, metric, space), many);
    for (const MemoryMetric metric : {MemoryMetric::retries, MemoryMetric::failures}) {
      const MetricAcross* count = find(window, metric, space);
      row.push_back(count == nullptr ? "n/a" : digits(count->total));
    }
  }
  add_left_out(table, windows.size() - table.rows.size());
  std::string caption = many ? "Means over the ranks, and the worst. " : "";
  caption += "Step 1 includes set-up. Shares are of capacity.";
  if (model::is_host(space)) caption += " Reserved is resident.";
  for (const MetricFigures& metric : merged.ranks.front().metrics) {
    const std::optional<MemoryMetric> which = memory_metric(metric);
    if (which && which <= MemoryMetric::reserved && analysis::kind_of_device(metric.device) == space &&
        find(windows.front(), *which, space) == nullptr && caption.find("n/a") == std::string::npos) {
      caption += " n/a: " + metric.unavailable + ".";
    }
  }
  table.captions = {caption};
  return table;
}

/// Every program reads its libraries and prints a little.
bool is_shown(const MetricAcross& all) {
  const MetricFigures& metric = *all.metric;
  const bool is_little_io =
      metric.name.starts_with("io.") && all.total < (1 << 20) * static_cast<double>(all.typical.count);
  return !memory_metric(metric) && !is_energy(metric) && !(is_little_io && metric.unit == "bytes");
}

/// The run has every metric; the steps give the figures where they have it too.
Table metric_table(const analysis::Merged& merged, const std::vector<WindowAcross>& windows) {
  const bool many = merged.ranks.size() > 1;
  const auto steps = std::ranges::find(windows, own_windows[step_window], &WindowAcross::name);
  const WindowAcross& each = steps == windows.end() ? windows.front() : *steps;
  std::vector<const MetricAcross*> metrics;
  for (const MetricAcross& all : windows.front().metrics) {
    if (is_shown(all)) metrics.push_back(&all);
  }
  std::ranges::stable_sort(metrics, {}, [](const MetricAcross* all) {
    return std::tuple(all->metric->layer.empty(), all->metric->layer, all->device);
  });

  Table table{{{"Metrics, for a " + each.name, Column::words}, {"mean"}}, {}};
  if (many) table.columns.push_back({"worst (rank)"});
  table.columns.insert(table.columns.end(), {{"highest"}, {"sum of the run"}});
  const std::size_t shown = shown_rows((metrics.size() + 1) / 2, merged.options) * 2;
  std::string group;
  for (const MetricAcross* run : std::span(metrics).first(std::min(shown, metrics.size()))) {
    const MetricFigures& metric = *run->metric;
    const auto same = std::ranges::find_if(each.metrics, [&](const MetricAcross& other) {
      return std::tie(other.metric->name, other.metric->unit, other.metric->layer, other.device) ==
             std::tie(metric.name, metric.unit, metric.layer, run->device);
    });
    const bool is_summed_elsewhere = same == each.metrics.end() && is_summed(metric.kind);
    const MetricAcross& all = same == each.metrics.end() ? *run : *same;
    const std::string owner = !metric.layer.empty() ? metric.layer : run->device.empty() ? "(process)" : run->device;
    if (std::exchange(group, owner) != owner) table.rows.emplace_back(table.columns.size()).front() = owner;
    const auto cell = [&](double value) { return is_summed_elsewhere ? nothing : show(value, metric.unit); };
    Row& row = table.rows.emplace_back(Row{"  " + metric.name, cell(all.typical.mean)});
    if (many) row.push_back(cell(all.typical.worst) + on_rank(all.typical));
    row.insert(row.end(), {cell(all.max), is_summed(metric.kind) ? show(run->total, metric.unit) : nothing});
  }
  add_left_out(table, metrics.size() - std::min(shown, metrics.size()));
  return table;
}

/// Each device by itself while they are few, else by kind.
std::map<std::string, model::Energy> parts_of(const model::WindowEnergy& window) {
  const auto is_elsewhere = [&](const model::Sample& device) {
    return device.rank->host != window.devices.front().rank->host;
  };
  const bool is_few = window.devices.size() <= 8 && std::ranges::none_of(window.devices, is_elsewhere);
  std::map<std::string, model::Energy> parts;
  for (const model::Sample& device : window.devices) {
    parts[is_few ? device.metric->device : model::kind_of_energy(*device.metric)].add(device);
  }
  return parts;
}

Table energy_table(const analysis::Merged& merged, const std::vector<model::WindowEnergy>& windows) {
  Table table{{{"Energy", Column::words}, {"in all"}, {"mean power"}, {"each"}}, {}};
  std::vector<std::optional<double> model::WindowEnergy::*> ratios;
  for (const auto& [heading, ratio] : {std::pair("per sample", &model::WindowEnergy::joules_per_sample),
                                       std::pair("per token", &model::WindowEnergy::joules_per_token)}) {
    if (std::ranges::none_of(windows, &std::optional<double>::has_value, ratio)) continue;
    table.columns.push_back({heading});
    ratios.push_back(ratio);
  }
  table.columns.push_back({"", Column::words});
  const auto add_row = [&](const std::string& label, const model::Energy& energy, bool is_marked) -> Row& {
    Row& row = table.rows.emplace_back(Row{label, "n/a", "n/a", "n/a"});
    if (energy.is_known())
      row = {label, show(energy.joules, "J"), show(energy.watts, "W"), show(energy.joules_each, "J")};
    std::vector<std::string> marks;
    if (energy.integrated) marks.emplace_back("integrated from power");
    if (energy.was_lost) marks.emplace_back("only until it could no longer be read");
    if (energy.short_windows != 0)
      marks.push_back(absl::StrFormat("%d shorter than the counter's update", energy.short_windows));
    row.resize(table.columns.size() - 1);
    row.push_back(is_marked ? absl::StrJoin(marks, "; ") : "");
    return row;
  };
  const std::size_t shown = shown_rows(windows.size(), merged.options);
  for (const model::WindowEnergy& window : std::span(windows).first(shown)) {
    Row& row = add_row(label_of(window.name, window.count), window.total, false);
    for (std::size_t i = 0; i < ratios.size(); ++i) {
      const std::optional<double>& joules = window.*ratios[i];
      row[4 + i] = joules ? show(*joules, "J") : nothing;
    }
    for (const auto& [name, part] : parts_of(window)) {
      add_row("  " + name + (part.devices > 1 ? absl::StrFormat(" on %d devices", part.devices) : ""), part, true);
    }
  }
  add_left_out(table, windows.size() - shown);
  table.captions = {"Whole devices, with whatever else runs on them. One that ranks share counts once."};
  return table;
}

}  // namespace

std::vector<Table> window_tables(const Summary& summary) {
  const analysis::Merged& merged = summary.merged;
  const std::vector<WindowAcross>& windows = summary.windows;
  if (windows.empty()) return {};
  std::vector<Table> tables{window_table(merged, windows), metric_table(merged, windows),
                            energy_table(merged, summary.energy)};
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

}  // namespace layermem::render
