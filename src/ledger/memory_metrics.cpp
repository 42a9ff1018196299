#include "ledger/memory_metrics.hpp"

namespace layermem::ledger {
namespace {

MetricId id_of(SpaceId space, MemoryMetric metric) {
  return static_cast<MetricId>(most_metrics + 1 + space * memory_metrics.size() + static_cast<std::uint32_t>(metric));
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
  const MetricId id = id_of(space.progress().id, metric);
  if (!windows.has_metric(id)) {
    const bool is_peak = metric <= MemoryMetric::reserved;
    windows.define(id, {.name = memory_metrics.at(static_cast<std::size_t>(metric)),
                        .unit = is_peak ? "bytes" : "events",
                        .kind = is_peak ? MetricKind::peak : MetricKind::counter,
                        .device = space.figures().name});
  }
  return *windows.list(id);
}

}  // namespace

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
          space.progress().id == host_space ? "the resident size was not read" : "no pool reports segments");
  measure(MemoryMetric::retries, if_watched(0), unwatched);
  measure(MemoryMetric::failures, if_watched(0), unwatched);
}

void count(WindowTally& windows, SpaceTally& space, MemoryMetric metric, std::optional<Bytes> allocators_total) {
  if (!windows.is_open(run_window)) return;
  const MetricId id = id_of(space.progress().id, metric);
  listed(windows, space, metric);
  if (allocators_total) {
    space.trust_allocator();
    const double news = static_cast<double>(*allocators_total) - windows.total(id);
    if (news > 0) windows.measure(id, news);
  } else if (!space.progress().allocator_counts) {
    windows.measure(id, 1);
  }
}

double count_of(const WindowTally& windows, const SpaceTally& space, MemoryMetric metric) {
  return windows.total(id_of(space.progress().id, metric));
}

}  // namespace layermem::ledger
