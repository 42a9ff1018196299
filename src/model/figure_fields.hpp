// The public figures on the wire.
#pragma once

#include "model/wire.hpp"

#include <layermem/figures.hpp>

namespace layermem {

constexpr bool is_known(Phase phase) { return phase <= phases.back(); }
constexpr bool is_known(Role role) { return role <= roles.back(); }
constexpr bool can_be_declared(Role role) { return is_known(role) && role != Role::undecided; }
constexpr bool is_known(State state) { return state <= State::out_of_memory; }
constexpr bool is_known(LimitKind kind) { return kind <= LimitKind::allocator; }
constexpr bool is_known(Cause cause) { return cause <= Cause::fragmented; }
constexpr bool is_known(Activity activity) { return activity <= Activity::evaluation; }
constexpr bool is_known(MetricKind kind) { return kind <= MetricKind::timer; }

void fields(Moment& v, auto&& f) { f(1, v.step), f(2, v.layer), f(3, v.phase), f(4, v.activity); }
void fields(Site& v, auto&& f) { f(1, v.file), f(2, v.line), f(3, v.function), f(4, v.address), f(5, v.build_id); }
void fields(Provenance& v, auto&& f) { f(1, v.site), f(2, v.own_site), f(3, v.operator_name); }
void fields(BlockFigures& v, auto&& f) {
  f(1, v.layer), f(2, v.role), f(3, v.bytes), f(4, v.count), f(5, v.first_step), f(6, v.made), f(7, v.dtype),
      f(8, v.shape), f(9, v.shapes_differ);
}
void fields(BlockLists& v, auto&& f) { f(1, v.blocks), f(2, v.sites); }
void fields(ActivityPeak& v, auto&& f) { f(1, v.bytes), f(2, v.at), f(3, v.may_have_graph); }
void fields(PhaseFigures& v, auto&& f) {
  f(1, v.calls), f(2, v.workspace_bytes), f(3, v.retained_bytes), f(4, v.rise_bytes), f(5, v.first_step_growth_bytes);
}
void fields(TensorFigures& v, auto&& f) {
  f(1, v.name), f(2, v.role), f(3, v.dtype), f(4, v.bytes), f(5, v.halo_bytes), f(6, v.global_shape),
      f(7, v.local_shape), f(8, v.stored_shape), f(9, v.border_copy), f(10, v.measured), f(11, v.owner),
      f(12, v.duplicate_bytes), f(13, v.shard_counts), f(14, v.shard_index);
}
void fields(LayerFigures& v, auto&& f) {
  f(1, v.name), f(2, v.type), f(3, v.at_peak), f(4, v.max), f(5, v.live), f(6, v.max_bytes), f(7, v.subtree_max),
      f(8, v.subtree_max_bytes), f(9, v.phases), f(10, v.tensors);
}
void fields(StepFigures& v, auto&& f) { f(1, v.first), f(2, v.count), f(3, v.peak_bytes), f(4, v.live_bytes); }
void fields(Mark& v, auto&& f) { f(1, v.name), f(2, v.ordinal), f(3, v.step), f(4, v.live_bytes); }
void fields(Reading& v, auto&& f) {
  f(1, v.step), f(2, v.used_bytes), f(3, v.cached_bytes), f(4, v.charged_bytes), f(5, v.driver_cached_bytes),
      f(6, v.outside_framework_bytes), f(7, v.free_heap_bytes), f(8, v.shared_bytes), f(9, v.mapped_file_bytes),
      f(10, v.code_bytes);
}
void fields(PoolFigures& v, auto&& f) {
  f(1, v.reserved_bytes), f(2, v.reserved_peak_bytes), f(3, v.cached_bytes), f(4, v.cached_at_peak_bytes);
}
void fields(Limit& v, auto&& f) {
  f(1, v.kind), f(2, v.id), f(3, v.bytes), f(4, v.used_bytes), f(5, v.most_used_bytes), f(6, v.spare_bytes);
}
void fields(Leak& v, auto&& f) {
  f(1, v.layer), f(2, v.role), f(3, v.bytes), f(4, v.bytes_per_step), f(5, v.first_step), f(6, v.blocks),
      f(7, v.last_step), f(8, v.clue);
}
void fields(Clue& v, auto&& f) {
  f(1, v.topic), f(2, v.cause), f(3, v.name), f(4, v.place), f(5, v.space), f(6, v.bytes), f(7, v.used_bytes),
      f(8, v.count), f(9, v.made);
}
void fields(Child& v, auto&& f) { f(1, v.pid), f(2, v.most_private_bytes); }
void fields(SpaceFigures& v, auto&& f) {
  f(1, v.name), f(2, v.sources), f(3, v.min_block_bytes), f(4, v.peak_bytes), f(5, v.live_bytes), f(6, v.peak_at),
      f(7, v.pools), f(8, v.reading), f(9, v.layers), f(10, v.series), f(11, v.marks), f(12, v.allocator),
      f(13, v.limits), f(14, v.leaks), f(15, v.last_charged_bytes), f(16, v.most_charged_bytes),
      f(17, v.blocks_at_peak), f(18, v.blocks_live), f(19, v.activities), f(20, v.ended_leaks),
      f(21, v.most_children_bytes), f(22, v.allocator_settings);
}
void fields(Holding& v, auto&& f) { f(1, v.layer), f(2, v.type), f(3, v.bytes); }
void fields(Pin& v, auto&& f) { f(1, v.layer), f(2, v.role), f(3, v.bytes); }
void fields(Failure& v, auto&& f) {
  f(1, v.space), f(2, v.bytes), f(3, v.live_bytes), f(4, v.at), f(5, v.recovered), f(6, v.cause), f(7, v.holders),
      f(8, v.other_holders), f(9, v.held_by_others), f(10, v.cached_bytes), f(11, v.largest_hole_bytes), f(12, v.pins),
      f(13, v.limit), f(14, v.made), f(15, v.blocks), f(16, v.private_pool_bytes);
}
void fields(Ending& v, auto&& f) {
  f(1, v.time_ns), f(2, v.witnessed), f(3, v.signal), f(4, v.exit_status), f(5, v.killed_for_memory);
}
void fields(Quality& v, auto&& f) {
  f(1, v.dropped_events), f(2, v.unknown_frees), f(3, v.unbalanced_calls), f(4, v.split_steps), f(5, v.missed_frees),
      f(6, v.unseen_declarations);
}
void fields(MetricFigures& v, auto&& f) {
  f(1, v.name), f(2, v.unit), f(3, v.kind), f(4, v.layer), f(5, v.device), f(6, v.device_id), f(7, v.method),
      f(8, v.update_seconds), f(9, v.capacity), f(10, v.unavailable);
}
void fields(Statistic& v, auto&& f) {
  f(1, v.samples), f(2, v.value), f(3, v.max), f(4, v.seconds), f(5, v.short_windows);
}
void fields(Windows& v, auto&& f) {
  f(1, v.first), f(2, v.count), f(3, v.step), f(4, v.seconds), f(5, v.longest_seconds), f(6, v.statistics);
}
void fields(WindowValues& v, auto&& f) { f(1, v.first), f(2, v.count), f(3, v.seconds), f(4, v.values); }
void fields(WindowFigures& v, auto&& f) { f(1, v.name), f(2, v.all), f(3, v.latest), f(4, v.series); }
void fields(RankFigures& v, auto&& f) {
  f(1, v.rank), f(2, v.world_size), f(3, v.program), f(4, v.host), f(5, v.target), f(6, v.tags), f(7, v.steps),
      f(8, v.state), f(9, v.open_call), f(10, v.failures), f(11, v.quality), f(12, v.spaces), f(13, v.notices),
      f(14, v.adapter_notices), f(15, v.ending), f(16, v.metrics), f(17, v.windows), f(18, v.hardware),
      f(19, v.versions), f(20, v.command), f(21, v.has_sites), f(22, v.clock_offset_ns), f(23, v.children),
      f(24, v.clues);
}

// Compiled once, in figure_fields.cpp.
extern template void wire::encode_onto(std::string&, const RankFigures&);
extern template void wire::encode_onto(std::string&, const SpaceFigures&);
extern template void wire::encode_onto(std::string&, const LayerFigures&);
extern template void wire::encode_onto(std::string&, const Provenance&);
extern template void wire::decode_field(protobuf::Reader&, Provenance&);
extern template void wire::decode_field(protobuf::Reader&, RankFigures&);
extern template void wire::decode_field(protobuf::Reader&, SpaceFigures&);
extern template void wire::decode_field(protobuf::Reader&, LayerFigures&);

}  // namespace layermem
