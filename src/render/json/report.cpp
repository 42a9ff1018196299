// Schema 1; docs/reference/json.md describes it. Keys may be added, but never changed or removed.
#include "analysis/layers.hpp"
#include "analysis/one_offs.hpp"
#include "analysis/summary.hpp"
#include "render/formats.hpp"
#include "render/json/json.hpp"

#include <utility>

namespace layermem::render {
namespace {

Json json_of_tensor(const TensorFigures& tensor) {
  return {{"name", tensor.name},
          {"role", name_of(tensor.role)},
          {"dtype", tensor.dtype},
          {"bytes", tensor.bytes},
          {"halo_bytes", tensor.halo_bytes},
          {"duplicate_bytes", tensor.duplicate_bytes},
          {"global_shape", tensor.global_shape},
          {"local_shape", tensor.local_shape},
          {"stored_shape", tensor.stored_shape},
          {"border_copy", tensor.border_copy},
          {"measured", tensor.measured},
          {"owner", or_null(tensor.owner)}};
}

Json json_of_layer(const LayerFigures& layer) {
  Json by_phase = Json::object();
  for (const Phase phase : phases) {
    const PhaseFigures& figures = layer.phases[phase];
    if (figures.calls == 0) continue;
    by_phase[name_of(phase)] = {{"calls", figures.calls},
                                {"workspace_bytes", figures.workspace_bytes},
                                {"retained_bytes", figures.retained_bytes},
                                {"rise_bytes", figures.rise_bytes},
                                {"first_step_growth_bytes", figures.first_step_growth_bytes}};
  }
  return {{"name", layer.name},
          {"type", layer.type},
          {"at_peak", json_of_roles(layer.at_peak)},
          {"max", json_of_roles(layer.max)},
          {"live", json_of_roles(layer.live)},
          {"max_bytes", layer.max_bytes},
          {"phases", by_phase},
          {"tensors", list_of(layer.tensors, json_of_tensor)}};
}

Json json_of_limit(const Limit& limit) {
  return {{"kind", name_of(limit.kind)},
          {"bytes", limit.bytes},
          {"used_bytes", limit.used_bytes},
          {"most_used_bytes", limit.most_used_bytes}};
}

Json json_of_leak(const Leak& leak) {
  Json json = {{"layer", or_null(leak.layer)},
               {"role", or_null(leak.role, [](Role role) { return name_of(role); })},
               {"bytes", leak.bytes},
               {"bytes_per_step", leak.bytes_per_step},
               {"first_step", leak.first_step}};
  json.update(json_of_blocks(leak.blocks));
  return json;
}

Json json_of_failure(const Failure& failure) {
  const auto json_of_holder = [](const Holding& holder) -> Json {
    return {{"layer", holder.layer}, {"bytes", total(holder.bytes)}, {"live", json_of_roles(holder.bytes)}};
  };
  const auto json_of_pin = [](const Pin& pin) -> Json {
    return {{"layer", pin.layer}, {"role", name_of(pin.role)}, {"bytes", pin.bytes}};
  };
  Json json = json_of_moment(failure.at);
  json.update({{"space", failure.space},
               {"bytes", failure.bytes},
               {"live_bytes", failure.live_bytes},
               {"recovered", failure.recovered},
               {"cause", name_of(failure.cause)},
               {"holders", list_of(failure.holders, json_of_holder)},
               {"held_by_others", json_of_roles(failure.held_by_others)},
               {"cached_bytes", or_null(failure.cached_bytes)},
               {"private_pool_bytes", failure.private_pool_bytes},
               {"largest_hole_bytes", failure.cached_bytes ? Json(failure.largest_hole_bytes) : Json()},
               {"pinned_by", list_of(failure.pins, json_of_pin)},
               {"limit", or_null(failure.limit, json_of_limit)}});
  json.update(json_of_provenance(failure.made));
  json.update(json_of_blocks(failure.blocks));
  return json;
}

Json json_of_ending(const Ending& ending) {
  return {{"time_ns", ending.time_ns},
          {"witnessed", ending.witnessed},
          {"signal", or_null(ending.signal)},
          {"exit_status", or_null(ending.exit_status)},
          {"killed_for_memory", ending.killed_for_memory}};
}

Json json_of_node(const analysis::Node& node) {
  return {{"host", node.host},
          {"ranks", node.ranks},
          {"peak_bytes", node.peak_bytes},
          {"live_bytes", node.live_bytes},
          {"last_charged_bytes", or_null(node.last_charged_bytes)},
          {"most_charged_bytes", or_null(node.most_charged_bytes)},
          {"limit_bytes", or_null(node.limit, &Limit::bytes)},
          {"limit", or_null(node.limit, json_of_limit)}};
}

Json json_of_space(const SpaceFigures& space) {
  const auto measured = [&](Json figure) { return space.is_unwatched_device() ? Json() : std::move(figure); };
  const std::optional<Bytes> untracked = space.reading ? space.reading->untracked_bytes() : std::nullopt;
  const auto json_of_reading = [&](const Reading& reading) -> Json {
    return {
        {"step", reading.step},
        {"charged_bytes", reading.charged_bytes},
        {"used_bytes", measured(reading.used_bytes)},
        {"cached_bytes",
         space.pools || reading.driver_cached_bytes || reading.free_heap_bytes ? Json(reading.cached_bytes) : Json()},
        {"outside_framework_bytes", or_null(reading.outside_framework_bytes)},
        {"free_heap_bytes", or_null(reading.free_heap_bytes)},
        {"shared_bytes", or_null(reading.shared_bytes)},
        {"mapped_file_bytes", or_null(reading.mapped_file_bytes)},
        {"code_bytes", or_null(reading.code_bytes)}};
  };
  const auto json_of_steps = [](const StepFigures& steps) -> Json {
    return {{"first_step", steps.first},
            {"steps", steps.count},
            {"peak_bytes", steps.peak_bytes},
            {"live_bytes", steps.live_bytes}};
  };
  const auto json_of_mark = [](const Mark& mark) -> Json {
    return {{"name", mark.name}, {"ordinal", mark.ordinal}, {"step", mark.step}, {"live_bytes", mark.live_bytes}};
  };
  Json json = {
      {"sources", space.sources},
      {"min_block_bytes", space.min_block_bytes},
      {"reserved_peak_bytes", or_null(space.pools, &PoolFigures::reserved_peak_bytes)},
      {"cached_bytes", or_null(space.pools, &PoolFigures::cached_bytes)},
      {"cached_at_peak_bytes", or_null(space.pools, &PoolFigures::cached_at_peak_bytes)},
      {"untracked_bytes", or_null(untracked)},
      {"reading", or_null(space.reading, json_of_reading)},
      {"last_charged_bytes", or_null(space.last_charged_bytes)},
      {"most_charged_bytes", or_null(space.most_charged_bytes)},
      {"limit_bytes", space.limits.empty() ? Json() : Json(std::ranges::min(space.limits, {}, &Limit::bytes).bytes)},
      {"limits", list_of(space.limits, json_of_limit)},
      {"leaks", list_of(space.leaks, json_of_leak)},
      {"most_children_bytes", or_null(space.most_children_bytes)},
      {"allocator", space.allocator},
      {"peak_bytes", measured(space.peak_bytes)},
      {"steady_peak_bytes", or_null(analysis::steady_peak(space))},
      {"live_bytes", measured(space.live_bytes)},
      {"peak_at", or_null(space.peak_at, json_of_moment)},
      {"layers", list_of(space.layers, json_of_layer)},
      {"series", list_of(space.series, json_of_steps)},
      {"marks", list_of(space.marks, json_of_mark)},
      {"activities", json_of_activities(space.activities)}};
  Bytes per_token = 0;
  for (const LayerFigures& layer : space.layers) per_token += analysis::kv_cache_bytes_per_token(layer);
  if (per_token != 0) json["kv_cache_bytes_per_token"] = per_token;
  json.update(json_of_blocks(space.blocks_at_peak, "_at_peak"));
  json.update(json_of_blocks(space.blocks_live, "_live"));
  return json;
}

Json json_of_call(const Moment& moment) {
  Json json = json_of_moment(moment);
  json.erase("activity");
  return json;
}

Json json_of_child(const Child& child) {
  return {{"pid", child.pid}, {"most_private_bytes", child.most_private_bytes}};
}

Json json_of_rank(const RankFigures& rank) {
  Json spaces = Json::object();
  for (const SpaceFigures& space : rank.spaces) spaces[space.name] = json_of_space(space);
  const Quality& quality = rank.quality;
  std::vector<std::string> notices = rank.notices;
  notices.insert(notices.end(), rank.adapter_notices.begin(), rank.adapter_notices.end());
  Json json = {{"rank", rank.rank},
               {"host", rank.host},
               {"target", or_null(rank.target)},
               {"hardware", rank.hardware},
               {"versions", rank.versions},
               {"command", rank.command},
               {"children", list_of(rank.children, json_of_child)},
               {"has_sites", rank.has_sites.value_or(false)},
               {"steps", rank.steps},
               {"state", name_of(rank.state)},
               {"open_call", or_null(rank.open_call, json_of_call)},
               {"activity", rank.open_call ? json_of_moment(*rank.open_call)["activity"] : Json()},
               {"ending", or_null(rank.ending, json_of_ending)},
               {"failures", list_of(rank.failures, json_of_failure)},
               {"quality",
                {{"dropped_events", quality.dropped_events},
                 {"unknown_frees", quality.unknown_frees},
                 {"unbalanced_calls", quality.unbalanced_calls},
                 {"split_steps", quality.split_steps},
                 {"missed_frees", quality.missed_frees},
                 {"unseen_declarations", quality.unseen_declarations}}},
               {"notices", notices},
               {"spaces", spaces}};
  json.update(json_of_monitors(rank));
  return json;
}

Json json_of_spread(const std::vector<Bytes>& values, int rank_of_max) {
  const analysis::Spread spread = analysis::spread_of(values);
  return {{"ranks", values.size()},    {"min_bytes", spread.min}, {"median_bytes", spread.median},
          {"mean_bytes", spread.mean}, {"max_bytes", spread.max}, {"rank_of_max", rank_of_max}};
}

Json json_across_ranks(const Summary& summary) {
  std::map<std::string, const analysis::SpaceAcross*> all;
  for (const analysis::Spaces* some : {&summary.merged.spaces, &summary.joined}) {
    for (const auto& [name, space] : *some) all.emplace(name, &space);
  }
  Json spaces = Json::object();
  for (const auto& [name, across] : all) {
    const analysis::SpaceAcross& space = *across;
    if (space.worst.is_unwatched_device()) continue;
    const auto json_of_spread_layer = [](const analysis::LayerAcross* layer) {
      Json json = {{"name", layer->figures.name}};
      json.update(json_of_spread(layer->max_bytes, layer->rank));
      return json;
    };
    spaces[name] = {{"peak", json_of_spread(space.peaks, space.worst_rank)},
                    {"layers", list_of(space.in_model_order(), json_of_spread_layer)}};
  }
  return spaces;
}

}  // namespace

Json json_of_moment(const Moment& moment) {
  return {{"step", moment.step},
          {"layer", moment.layer},
          {"phase", or_null(moment.phase, [](Phase p) { return name_of(p); })},
          {"activity", or_null(moment.activity, [](Activity a) { return name_of(a); })}};
}

Json json_of_roles(const ByRole& bytes) {
  Json json = Json::object();
  for (const Role role : roles) {
    if (bytes[role] != 0) json[name_of(role)] = bytes[role];
  }
  return json;
}

Json json_of_finding(const Finding& finding) {
  Json json = {{"kind", finding.kind},   {"rank", finding.rank},
               {"space", finding.space}, {"layer", or_null(finding.layer)},
               {"bytes", finding.bytes}, {"message", finding.message}};
  if (finding.leak) {
    json.update(json_of_leak(*finding.leak));
    json["steps_left"] = or_null(finding.steps_left);
    json["last_step"] = finding.leak->last_step == 0 ? Json() : Json(finding.leak->last_step);
  }
  if (finding.leak || finding.site || !finding.kept_by.empty() || analysis::names_a_cause(finding)) {
    json["cause"] = or_null(finding.cause);
    json["kept_by"] = or_null(finding.kept_by);
    json["site"] = or_null(finding.site, json_of_site);
    json["own_site"] = or_null(finding.own_site, json_of_site);
  }
  return json;
}

void write_json(const Summary& summary, const Output& out) {
  const analysis::Merged& merged = summary.merged;
  const RankFigures& first = merged.ranks.front();
  Json run = {{"program", first.program},
              {"world_size", first.world_size},
              {"missing_ranks", merged.missing_ranks},
              {"dead_ranks", list_of(summary.deaths, [](const RankFigures* rank) { return rank->rank; })},
              {"target", or_null(first.target)},
              {"tags", first.tags},
              {"notices", analysis::notices_of(merged)}};
  if (merged.prediction) run["predicted"] = true;
  out("{\"schema\":1,\n\"run\":" + dump(run));
  const auto add = [&](const std::string& key, const Json& value) { out(",\n\"" + key + "\":" + dump(value)); };
  if (const auto& prediction = merged.prediction) add("plan", json_of_plan(*prediction));
  const char* before = ",\n\"ranks\":[\n";
  for_each_rank(merged, [&](const analysis::WholeRank& rank) {
    out(std::exchange(before, ",\n") + dump(json_of_rank(rank.figures)));
  });
  out("]");
  add("across_ranks", json_across_ranks(summary));
  add("windows", json_of_windows(summary.windows));
  add("energy", json_of_energy(summary.energy));
  add("nodes", list_of(summary.nodes, json_of_node));
  add("warnings", summary.warnings);
  add("findings", list_of(summary.findings, json_of_finding));
  add("advice", list_of(summary.advice.entries, json_of_advice));
  out("}\n");
}

}  // namespace layermem::render
