// Replays a model with the sizes of the run to predict.
#include "plan/model.hpp"

#include "ledger/tally.hpp"
#include "model/layer_names.hpp"
#include "model/space.hpp"

#include <absl/container/flat_hash_map.h>

namespace layermem::planning {
namespace {

using ledger::Change;

using Events = std::vector<Event>;

Events resized(const SpaceModel& model, const Features& features) {
  Events events;
  events.reserve(model.base.events.size());
  std::vector<Bytes> whole(model.rules.size()), held(model.rules.size());
  Bytes room = most_predicted;
  for (const auto& [change, place] : model.base.events) {
    Bytes& bytes = events.emplace_back(change, place).change.bytes;
    if (change.kind != Change::use) continue;
    const Block& block = model.base.blocks[place];
    if (bytes > 0) {
      bytes = whole[place] = model.rules[place].at(features);
    } else {
      const double share = static_cast<double>(-bytes) / static_cast<double>(block.bytes);
      const auto part = static_cast<Bytes>(share * static_cast<double>(whole[place]));
      bytes = block.freed == events.size() - 1 ? -held[place] : -std::min(held[place], part);
    }
    held[place] += bytes;
    room -= bytes;
    if (room <= 0) throw Error("the predicted peak is over 256 PiB; choose a smaller value");
  }
  return events;
}

Events with_what_ifs(const Model& model, const SpaceModel& space, Events events, Replay& replay) {
  if (!has_any(replay.what_ifs)) return events;
  Schedule schedule = schedule_of(space.base, events, *space.figures, model.base->figures);
  replay.outcomes.apply(replay.what_ifs, schedule);
  return events_of(schedule);
}

SpaceFigures tallied(const SpaceFigures& base, const Events& events) {
  std::vector<Change> all(events.size());
  std::ranges::transform(events, all.begin(), &Event::change);
  std::span<const Change> changes = all;
  ledger::Tally tally;
  absl::flat_hash_map<std::string_view, LayerId> ids;
  for (LayerId id{1}; id < base.layers.size(); ++id) {
    const LayerFigures& layer = base.layers[id];
    const auto parent = ids.find(parent_of(layer.name));
    tally.define({id, parent == ids.end() ? outside : parent->second, layer.name, layer.type});
    if (!layer.name.empty()) ids[layer.name] = id;
  }
  for (Quality quality; !changes.empty();) {
    const auto end = std::ranges::find(changes, Change::stop, &Change::kind);
    tally.apply({changes.begin(), end}, {}, quality);
    tally.end_step(*end);
    changes = {end + 1, changes.end()};
  }
  tally.rank().state = State::finished;
  SpaceFigures figures = std::move(tally.figures().spaces.front());
  figures.name = base.name;
  figures.sources = base.sources;
  figures.min_block_bytes = base.min_block_bytes;
  for (std::size_t id = 0; id < base.layers.size(); ++id) figures.layers[id].tensors = base.layers[id].tensors;
  return figures;
}

/// The allocator is taken to keep all that it has reserved.
PoolFigures pools_of(const SpaceFigures& space, Bytes reserved) {
  return {reserved, reserved, std::max<Bytes>(0, reserved - space.live_bytes),
          std::max<Bytes>(0, reserved - space.peak_bytes)};
}

/// How many changes lead to the peak. A search tries thousands of values or grids, and needs no layer's figures.
std::size_t until_peak(const Events& events) {
  std::size_t count = 0;
  Bytes used = 0, peak = 0;
  for (std::size_t i = 0; i < events.size(); ++i) {
    if (events[i].change.kind == Change::use) used += events[i].change.bytes;
    if (used > peak) std::tie(peak, count) = std::pair(used, i + 1);
  }
  return count;
}

Need extended_need_in(const SpaceModel& model, const Features& features, const Events& events, bool is_peak_only) {
  Need need{model.figures->name};
  for (const auto& [change, block] : std::span(events).first(until_peak(events))) {
    if (change.kind != Change::use) continue;
    need.peak_bytes += change.bytes;
    if (block == no_block || model.rules[block].is_fixed()) need.fixed_bytes += change.bytes;
  }
  if (is_peak_only) return need;
  if (model.cached) {
    // A line through one step of a pool's rounding would soon outgrow the peak itself.
    const double most = std::max(static_cast<double>(model.most_cached),
                                 model.most_cached_share * static_cast<double>(need.peak_bytes));
    need.cached_bytes = need.peak_bytes <= model.arena
                            ? model.arena - need.peak_bytes
                            : std::llround(std::min(static_cast<double>(model.cached->at(features)), most));
  }
  if (model.untracked) {
    const Bytes untracked = need.untracked_bytes.emplace(model.untracked->at(features));
    need.rise_bytes = model.most_untracked - model.least_untracked;
    need.extended_bytes = std::max<Bytes>(0, untracked - model.most_untracked);
  }
  return need;
}

/// With the most that PyTorch's allocator reserves, if that is modelled.
std::pair<Need, std::optional<Bytes>> need_in(const SpaceModel& model, const Features& features, const Events& events,
                                              const WhatIfs& what_ifs, std::optional<Bytes> most, bool compares) {
  Need need = extended_need_in(model, features, events, what_ifs.peak_only);
  if (!model.allocator) return {need, std::nullopt};
  AllocatorQuestion question{std::nullopt, most, has_any(what_ifs), what_ifs.peak_only, compares && what_ifs.allocator};
  if (what_ifs.allocator) question.settings = typed_settings(*what_ifs.allocator);
  const auto reserved = add_allocator(need, *model.allocator, Requests(model.base, events), *model.figures, question);
  return {std::move(need), reserved};
}

std::vector<Doubt> doubts_in(const SpaceModel& model, const Events& events, const FeatureDoubts& of_features) {
  std::map<std::string, Doubt> by_layer;
  const auto doubt_of = [&](const std::string& layer, const char* reason) -> Doubt& {
    Doubt& doubt = by_layer.try_emplace(layer, Doubt{layer}).first->second;
    if (std::ranges::count(doubt.reasons, reason) == 0) doubt.reasons.emplace_back(reason);
    return doubt;
  };
  std::vector<Bytes> held(model.figures->layers.size());
  for (std::size_t i = 0, peak = until_peak(events); i < events.size(); ++i) {
    const auto& [change, block] = events[i];
    if (change.kind != Change::use || block == no_block) continue;
    const char* reason = model.rules[block].doubt_with(of_features);
    if (reason == nullptr) continue;
    Doubt& doubt = doubt_of(model.figures->layers[change.layer()].name, reason);
    doubt.max_bytes = std::max(doubt.max_bytes, held[change.layer()] += change.bytes);
    if (i < peak) doubt.at_peak_bytes += change.bytes;
  }
  for (const auto& [layer, bytes] : model.lacking) {
    Doubt& doubt = doubt_of(layer, not_in_every_run);
    doubt.max_bytes = std::max(doubt.max_bytes, bytes);
  }
  std::vector<Doubt> doubts;
  doubts.reserve(by_layer.size());
  for (auto& [layer, doubt] : by_layer) doubts.push_back(std::move(doubt));
  return doubts;
}

}  // namespace

bool is_above(const Need& one, const Need& other) {
  const auto rating = [](const Need& need) {
    return std::tuple(model::is_device(need.space), need.is_refused(), need.is_inconclusive(), need.ran_out(),
                      need.bytes());
  };
  return other.space.empty() || rating(one) > rating(other);
}

Forecast forecast(const Model& model, const Features& features, const FeatureDoubts& doubts, Replay& replay) {
  const RankFigures& base = model.base->figures;
  Forecast result{{.rank = base.rank,
                   .world_size = base.world_size,
                   .program = base.program,
                   .target = base.target,
                   .tags = base.tags,
                   .state = State::finished,
                   .adapter_notices = base.adapter_notices,
                   .hardware = base.hardware,
                   .versions = base.versions}};
  for (const SpaceModel& space : model.spaces) {
    const Events before = resized(space, features), events = with_what_ifs(model, space, before, replay);
    SpaceFigures& figures = result.figures.spaces.emplace_back(tallied(*space.figures, events));
    result.figures.steps = figures.series.size();
    const auto [need, reserved] = need_in(space, features, events, replay.what_ifs, replay.most, true);
    if (reserved && need.allocator) {
      figures.pools = pools_of(figures, *reserved);
      figures.allocator_settings = need.allocator->settings;
    }
    if (!is_above(need, result.need)) continue;
    result.need = need;
    result.doubts = doubts_in(space, events, doubts);
    if (replay.keeps_subject) {
      const Need own =
          has_any(replay.what_ifs) ? extended_need_in(space, features, before, replay.what_ifs.peak_only) : need;
      result.subject =
          std::make_shared<Subject>(schedule_of(space.base, before, *space.figures, base), own.peak_bytes,
                                    own.bytes() - own.peak_bytes, own.allocator ? own.cached_bytes : std::nullopt);
    }
    if (replay.keeps_steps) {
      const std::size_t step = figures.peak_at ? figures.peak_at->step - 1 : 0;
      const SiteTable& sites = *space.base.steps.at(step).sites;
      result.steps = {kept_step_of(events, step, figures.name, sites)};
      if (has_any(replay.what_ifs)) result.steps.push_back(kept_step_of(before, step, figures.name, sites));
    }
  }
  return result;
}

Need need_of(const Model& model, const Features& features, Replay& replay) {
  Need highest;
  for (const SpaceModel& space : model.spaces) {
    const Events events = with_what_ifs(model, space, resized(space, features), replay);
    const Need need = need_in(space, features, events, replay.what_ifs, replay.most, false).first;
    if (is_above(need, highest)) highest = need;
  }
  return highest;
}

}  // namespace layermem::planning
