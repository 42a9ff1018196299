// The keys `plan` and `advice`; docs/reference/json.md describes them.
#include "render/json/json.hpp"

namespace layermem::render {
namespace {

Json json_of_replay(const analysis::AllocatorReplay& replay) {
  return {{"settings", replay.settings},
          {"reserved_peak_bytes", replay.reserved_peak_bytes},
          {"room_bytes", or_null(replay.room_bytes)},
          {"retries", replay.retries},
          {"failed_bytes", or_null(replay.failed_bytes)},
          {"failed_layer", or_null(replay.failed_layer)}};
}

Json json_of_need(const analysis::Need& need) {
  return {{"space", need.space},
          {"rank", need.rank},
          {"need_bytes", need.bytes()},
          {"peak_bytes", need.peak_bytes},
          {"cached_bytes", or_null(need.cached_bytes)},
          {"untracked_bytes", or_null(need.untracked_bytes)},
          {"allocator", or_null(need.allocator, json_of_replay)},
          {"fixed_bytes", need.fixed_bytes}};
}

Json json_of_grid(const analysis::GridNeed& grid) {
  Json json = {{"grid", grid.grid}, {"ranks", grid.ranks}};
  json.update(json_of_need(grid.need));
  return json;
}

Json json_of_doubt(const analysis::Doubt& doubt) {
  return {{"name", doubt.layer},
          {"at_peak_bytes", doubt.at_peak_bytes},
          {"max_bytes", doubt.max_bytes},
          {"reasons", doubt.reasons}};
}

}  // namespace

Json json_of_advice(const Advice& advice) {
  return {{"kind", advice.kind},
          {"title", advice.title},
          {"layers", advice.layers},
          {"peak_bytes", advice.peak_bytes},
          {"saves_bytes", advice.saves_bytes},
          {"extra_time_share", or_null(advice.extra_time_share)},
          {"cost", advice.cost},
          {"how", or_null(advice.how)}};
}

Json json_of_plan(const analysis::Prediction& plan) {
  Json json = {{"tag", or_null(plan.tag)}, {"value", or_null(plan.value)}, {"from", plan.from}};
  if (!plan.set_tag.empty()) json["set"] = {{"tag", plan.set_tag}, {"value", plan.set_value}};
  json.update(json_of_need(plan.need));
  Json fitting = Json::array(), best = Json::array();
  for (const analysis::GridNeed& grid : plan.grids) {
    if (plan.fits(grid.need)) fitting.push_back(json_of_grid(grid));
    if (best.empty() || best.back()["ranks"] != grid.ranks) best.push_back(json_of_grid(grid));
  }
  const Bytes doubtful = plan.doubtful_bytes();
  const double share = static_cast<double>(doubtful) / static_cast<double>(std::max<Bytes>(1, plan.need.peak_bytes));
  json.update(
      {{"limit_bytes", or_null(plan.limit_bytes)},
       {"margin_bytes", plan.limit_bytes ? Json(plan.margin_bytes) : Json()},
       {"fits", plan.limit_bytes || plan.need.is_refused() || plan.need.ran_out() ? Json(plan.fits()) : Json()},
       {"less_certain", {{"bytes", doubtful}, {"share", share}, {"layers", list_of(plan.doubts, json_of_doubt)}}},
       {"unreplayed_bytes", plan.unreplayed_bytes == 0 ? Json() : Json(plan.unreplayed_bytes)},
       {"peak_only", plan.is_peak_only},
       {"peak_before_bytes", plan.advice.before_bytes == 0 ? Json() : Json(plan.advice.before_bytes)},
       {"assumptions", plan.assumptions},
       {"grids_that_fit", fitting},
       {"best_grids", best},
       {"enough", or_null(plan.enough, json_of_grid)}});
  return json;
}

}  // namespace layermem::render
