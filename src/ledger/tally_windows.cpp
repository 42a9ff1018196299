// The tally's side of windows: their edges, and the metrics that come from the ledger itself.
#include "ledger/tally.hpp"

#include <bit>

namespace layermem::ledger {
namespace {

std::uint32_t id_of(SpaceId space, MemoryMetric metric) {
  return most_metrics + 1 + space * memory_metrics.size() + static_cast<std::uint32_t>(metric);
}

/// The least that the space could never exceed. 0 if that is not known.
Bytes capacity_of(const SpaceFigures& space) {
  Bytes capacity = 0;
  for (const Limit& limit : space.limits) {
    if (limit.kind == LimitKind::address_space || limit.kind == LimitKind::data) continue;
    capacity = capacity == 0 ? limit.bytes : std::min(capacity, limit.bytes);
  }
  return capacity;
}

MetricFigures& listed(WindowTally& windows, const SpaceTally& space, MemoryMetric metric) {
  const std::uint32_t id = id_of(space.progress().id, metric);
  if (!windows.has_metric(id)) {
    const bool is_peak = metric <= MemoryMetric::reserved;
    windows.define(id, {.name = memory_metrics.at(static_cast<std::size_t>(metric)),
                        .unit = is_peak ? "bytes" : "events",
                        .kind = is_peak ? MetricKind::peak : MetricKind::counter,
                        .device = space.figures().name});
  }
  return *windows.list(id);
}

/// Gives the open windows the highest that the space has had since the last edge of any.
void measure_memory(WindowTally& windows, const SpaceTally& space) {
  const SpaceFigures& figures = space.figures();
  const auto measure = [&](MemoryMetric metric, std::optional<Bytes> value, const char* reason) {
    MetricFigures& its = listed(windows, space, metric);
    if (its.kind == MetricKind::peak) its.capacity = static_cast<double>(capacity_of(figures));
    if (value) return windows.measure(id_of(space.progress().id, metric), static_cast<double>(*value));
    its.unavailable = reason;
  };
  const auto if_watched = [&](Bytes value) {
    return figures.sources.empty() && !figures.pools && figures.peak_bytes == 0 ? std::nullopt : std::optional(value);
  };
  constexpr const char* unwatched = "no source watches this memory";
  measure(MemoryMetric::active, if_watched(space.active_high()), unwatched);
  measure(MemoryMetric::reserved, space.reserved_high(),
          space.progress().id == LAYERMEM_HOST ? "the resident size was not read" : "no pool reports segments");
  measure(MemoryMetric::retries, if_watched(0), unwatched);
  measure(MemoryMetric::failures, if_watched(0), unwatched);
}

}  // namespace

WindowTally Tally::windows_so_far() const {
  WindowTally windows = windows_;
  if (windows.is_open(run_window)) {
    for (const SpaceTally& space : spaces_) measure_memory(windows, space);
  }
  return windows;
}

void Tally::pass_edge(const Change& edge) {
  windows_.advance(edge.block);
  if (!windows_.is_open(run_window)) return;
  if (edge.bytes != 0) spaces_.front().raise_reserved(edge.bytes);
  for (SpaceTally& space : spaces_) {
    measure_memory(windows_, space);
    space.restart_highs(open_);
  }
}

void Tally::end_step_window(const Change& edge) {
  if (!windows_.is_open(step_window)) return;  // an earlier release wrote the events
  pass_edge(edge);
  windows_.end(step_window, rank_.steps);
  windows_.begin(step_window);
}

bool Tally::apply_to_windows(const Change& change, const Payloads& payloads) {
  const std::uint32_t id = change.layer;
  switch (change.kind) {
    case Change::measure:
      windows_.advance(change.block);
      windows_.measure(id, std::bit_cast<double>(change.bytes));
      return true;
    case Change::unavailable:
      if (const std::string& reason = payloads.texts.at(change.block); reason.empty()) {
        windows_.discard(id);
      } else if (MetricFigures* metric = windows_.list(id)) {
        metric->unavailable = reason;
      }
      return true;
    case Change::stop:
      pass_edge(change);
      windows_.end_users_windows(rank_.steps);
      return true;
    default:
      if (change.kind == Change::end_window && !windows_.is_open(id)) return false;
      pass_edge(change);
      windows_.end(id, rank_.steps);
      if (change.kind == Change::begin_window) windows_.begin(id);
      return true;
  }
}

/// An allocator's own count, where it gives one, takes the place of the ledger's.
void Tally::count(SpaceId id, MemoryMetric metric, std::optional<Bytes> allocators_total) {
  if (!windows_.is_open(run_window)) return;
  SpaceTally& space = space_at(id);
  listed(windows_, space, metric);
  if (allocators_total) {
    space.trust_allocator();
    const double news = static_cast<double>(*allocators_total) - windows_.total(id_of(id, metric));
    if (news > 0) windows_.measure(id_of(id, metric), news);
  } else if (!space.progress().allocator_counts) {
    windows_.measure(id_of(id, metric), 1);
  }
}

double Tally::total(const SpaceTally& space, MemoryMetric metric) const {
  return windows_.total(id_of(space.progress().id, metric));
}

}  // namespace layermem::ledger
