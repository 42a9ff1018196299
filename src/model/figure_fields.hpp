// The public figures on the wire. These lists are part of the file format: add only at the end.
#pragma once

#include <layermem/figures.hpp>

#include <tuple>

namespace layermem {

constexpr bool is_known(Phase phase) { return phase <= phases.back(); }
constexpr bool is_known(Role role) { return role <= roles.back(); }
constexpr bool is_known(State state) { return state <= State::out_of_memory; }
constexpr bool is_known(LimitKind kind) { return kind <= LimitKind::device; }
constexpr bool is_known(Cause cause) { return cause <= Cause::fragmented; }
constexpr bool is_known(MetricKind kind) { return kind <= MetricKind::timer; }

inline auto fields(Moment& v) { return std::tie(v.step, v.layer, v.phase); }
inline auto fields(PhaseFigures& v) {
  return std::tie(v.calls, v.workspace_bytes, v.retained_bytes, v.rise_bytes, v.first_step_growth_bytes);
}
inline auto fields(TensorFigures& v) {
  return std::tie(v.name, v.role, v.dtype, v.bytes, v.halo_bytes, v.global_shape, v.local_shape, v.stored_shape,
                  v.border_copy, v.measured, v.owner, v.duplicate_bytes, v.shard_counts, v.shard_index);
}
inline auto fields(LayerFigures& v) {
  return std::tie(v.name, v.type, v.at_peak, v.max, v.live, v.max_bytes, v.subtree_max, v.subtree_max_bytes, v.phases,
                  v.tensors);
}
inline auto fields(StepFigures& v) { return std::tie(v.first, v.count, v.peak_bytes, v.live_bytes); }
inline auto fields(Mark& v) { return std::tie(v.name, v.ordinal, v.step, v.live_bytes); }
inline auto fields(Reading& v) {
  return std::tie(v.step, v.used_bytes, v.cached_bytes, v.charged_bytes, v.driver_cached_bytes,
                  v.outside_framework_bytes);
}
inline auto fields(PoolFigures& v) {
  return std::tie(v.reserved_bytes, v.reserved_peak_bytes, v.cached_bytes, v.cached_at_peak_bytes);
}
inline auto fields(Limit& v) { return std::tie(v.kind, v.id, v.bytes, v.used_bytes, v.most_used_bytes, v.spare_bytes); }
inline auto fields(Leak& v) { return std::tie(v.layer, v.role, v.bytes, v.bytes_per_step, v.first_step); }
inline auto fields(SpaceFigures& v) {
  return std::tie(v.name, v.sources, v.min_block_bytes, v.peak_bytes, v.live_bytes, v.peak_at, v.pools, v.reading,
                  v.layers, v.series, v.marks, v.allocator, v.limits, v.leaks, v.last_charged_bytes,
                  v.most_charged_bytes);
}
inline auto fields(Holding& v) { return std::tie(v.layer, v.type, v.bytes); }
inline auto fields(Pin& v) { return std::tie(v.layer, v.role, v.bytes); }
inline auto fields(Failure& v) {
  return std::tie(v.space, v.bytes, v.live_bytes, v.at, v.recovered, v.cause, v.holders, v.other_holders,
                  v.held_by_others, v.cached_bytes, v.largest_hole_bytes, v.pins, v.limit);
}
inline auto fields(Ending& v) { return std::tie(v.time_ns, v.witnessed, v.signal, v.exit_status, v.killed_for_memory); }
inline auto fields(Quality& v) {
  return std::tie(v.dropped_events, v.unknown_frees, v.unbalanced_calls, v.split_steps, v.missed_frees,
                  v.unseen_declarations);
}
inline auto fields(MetricFigures& v) {
  return std::tie(v.name, v.unit, v.kind, v.layer, v.device, v.device_id, v.method, v.update_seconds, v.capacity,
                  v.unavailable);
}
inline auto fields(Statistic& v) { return std::tie(v.samples, v.value, v.max, v.seconds, v.short_windows); }
inline auto fields(Windows& v) {
  return std::tie(v.first, v.count, v.step, v.seconds, v.longest_seconds, v.statistics);
}
inline auto fields(WindowValues& v) { return std::tie(v.first, v.count, v.seconds, v.values); }
inline auto fields(WindowFigures& v) { return std::tie(v.name, v.all, v.latest, v.series); }
inline auto fields(RankFigures& v) {
  return std::tie(v.rank, v.world_size, v.program, v.host, v.target, v.tags, v.steps, v.state, v.open_call, v.failures,
                  v.quality, v.spaces, v.notices, v.adapter_notices, v.ending, v.metrics, v.windows, v.hardware,
                  v.versions, v.command);
}

}  // namespace layermem
