#include "plan/checkpoints.hpp"

#include <layermem/report.hpp>

#include <absl/container/flat_hash_set.h>

#include <algorithm>

namespace layermem::planning {
namespace {

absl::flat_hash_set<LayerId> layers_within(const Schedule& schedule, const Schedule::Call& call) {
  absl::flat_hash_set<LayerId> layers;
  for (const Schedule::Call& inner : schedule.entered_in(call.entered, call.exited)) layers.insert(inner.layer);
  return layers;
}

bool is_of_cache(const Schedule& schedule, const Schedule::Life& life) {
  const std::optional<Site> site = schedule.provenance_of(life).site;
  return site && site->file.ends_with("transformers/cache_utils.py");
}

/// A node that makes a weight's gradient needs a saved block too, though a later node may be the one to free it.
const Schedule::Node& first_node_in_need(const Schedule& schedule, const absl::flat_hash_set<LayerId>& layers,
                                         Tick first_free) {
  const Schedule::Node* first = &schedule.node_at(first_free);
  for (const Schedule::Node* node = first;
       node != schedule.nodes.data() && layers.contains(schedule.calls[node[-1].call].layer); --node) {
    if (!schedule.entered_in(node[-1].tick + 1, node->tick).empty()) break;  // it is of an earlier backward
    const auto [from, to] = schedule.born_in(node[-1].tick, node->tick);
    if (std::ranges::count(std::span(schedule.lives).first(to).subspan(from), Role::gradient, &Schedule::Life::role) !=
        0)
      first = node - 1;
  }
  return *first;
}

/// Calls `visit(life, born, freed)` for each block that the replay makes, with ticks that follow the replay's node.
/// Those that it saves keep their frees.
template <class Visit>
void for_each_replayed(const Schedule& schedule, const Cut& cut, Visit&& visit) {
  const Schedule::Call& call = schedule.calls[cut.call];
  const absl::flat_hash_set<LayerId> layers = layers_within(schedule, call);
  const auto again = [&](Tick tick) { return cut.replay.tick + 3 + ((tick - call.entered) >> tick_shift); };
  auto saved = cut.saved.begin();
  for (auto [place, end] = schedule.born_in(call.entered, cut.stop + 1); place < end; ++place) {
    const Schedule::Life& life = schedule.lives[place];
    if (saved != cut.saved.end() && saved->life == place) {
      ++saved;
      visit(life, again(life.born), life.freed);
    } else if (layers.contains(life.layer) && life.role != Role::communication) {
      visit(life, again(life.born), life.freed < cut.stop ? again(life.freed) : again(cut.stop) + 1);
    }
  }
}

Tick end_of_replay(const Schedule& schedule, const Cut& cut) {
  return cut.replay.tick + 5 + ((cut.stop - schedule.calls[cut.call].entered) >> tick_shift);
}

void require_apart(const Schedule& schedule, const Cuts& cuts, std::span<const LayerId> layers) {
  const absl::flat_hash_set<LayerId> chosen(layers.begin(), layers.end());
  for (const LayerId layer : layers) {
    for (const std::size_t forward : cuts.forwards_of(layer)) {
      for (std::size_t outer = schedule.calls[forward].parent; outer != 0; outer = schedule.calls[outer].parent) {
        if (!chosen.contains(schedule.calls[outer].layer)) continue;
        throw Error("--checkpoint: " + schedule.layers[layer].name + " runs inside " +
                    schedule.layers[schedule.calls[outer].layer].name +
                    ", and checkpoints cannot be nested; choose one");
      }
    }
  }
}

}  // namespace

Cuts::Cuts(const Schedule& schedule)
    : schedule_(schedule),
      forwards_(schedule.layers.size()),
      recomputed_(schedule.layers.size()),
      trains_(schedule.layers.size()),
      seconds_(schedule.layers.size()) {
  for (std::size_t place = 1; place < schedule.calls.size(); ++place) {
    const Schedule::Call& call = schedule.calls[place];
    if (call.phase == Phase::forward && call.exited < schedule.step_at(call.entered).ended)
      forwards_[call.layer].push_back(place);
    if (call.phase == Phase::recompute) recomputed_[call.layer] = call.layer;
    if (call.phase == Phase::backward) backwards_.push_back(call.entered);
  }
  for (std::size_t place = schedule.calls.size(); place-- > 1;) {
    const Schedule::Call &call = schedule.calls[place], &parent = schedule.calls[call.parent];
    if (parent.phase == Phase::forward && recomputed_[parent.layer] == 0)
      recomputed_[parent.layer] = recomputed_[call.layer];
  }
  for (const Schedule::Life& life : schedule.lives) {
    if (life.role == Role::gradient) trains_[life.layer] = true;
  }
  find_seconds();
}

void Cuts::find_seconds() {
  std::vector<Bytes> made_before{0};
  for (std::size_t i = 0; i < schedule_.recorded; ++i) {
    const Schedule::Life& life = schedule_.lives[i];
    // It may wrap round: only differences count, and only whether they are equal.
    made_before.push_back((made_before.back() + (life.role == Role::activation ? life.bytes : 0)) % (Bytes{1} << 60U));
  }
  std::map<std::pair<std::string_view, Bytes>, std::vector<LayerId>> alike;
  for (LayerId layer{}; layer < forwards_.size(); ++layer) {
    Bytes made = 0;
    for (const std::size_t place : forwards_[layer]) {
      const Schedule::Call& call = schedule_.calls[place];
      if (call.entered < schedule_.steps.back().began) continue;
      const auto [first, end] = schedule_.born_in(call.entered, call.exited);
      made = std::max(made, made_before[end] - made_before[first]);
      seconds_[layer] += call.seconds;
    }
    alike[{schedule_.layers[layer].type, made}].push_back(layer);
  }
  for (auto& [key, layers] : alike) {
    std::ranges::sort(layers, {}, [&](LayerId layer) { return seconds_[layer]; });
    const double median = seconds_[layers[(layers.size() - 1) / 2]];
    for (const LayerId layer : layers) seconds_[layer] = median;
  }
}

std::optional<double> Cuts::time_share(LayerId layer) const {
  const double whole = schedule_.steps.back().seconds;
  return whole > 0 ? std::optional(seconds_[layer] / whole) : std::nullopt;
}

std::string Cuts::why_not(LayerId layer) const {
  const std::string& name = schedule_.layers[layer].name;
  if (recomputed_[layer] == layer) return name + " is checkpointed already";
  if (recomputed_[layer] != 0) {
    return name + " is checkpointed already, in whole or in part: " + schedule_.layers[recomputed_[layer]].name +
           " is recomputed";
  }
  if (schedule_.has_torn_passes())
    return "the profile has kept only parts of its long steps; record with a higher LAYERMEM_JOURNAL_EVENTS";
  if (backwards_.empty()) return "no backward ran in the steps that the profile has";
  if (schedule_.keeps_graph) return graph_is_kept;
  if (!std::ranges::all_of(forwards_[layer], [&](std::size_t place) { return schedule_.calls[place].can_replay; }))
    return name + " changes an input in place, or takes a list that may change, so its forward cannot run again";
  const auto has_outputs = [&](std::size_t place) { return schedule_.calls[place].has_outputs; };
  if (std::ranges::all_of(forwards_[layer], has_outputs)) return {};
  const bool has_any = std::ranges::any_of(schedule_.calls, &Schedule::Call::has_outputs);
  return "the profile does not say what " + name + " returns" +
         (!schedule_.is_python ? "; its framework must call layermem_on_input and layermem_on_output"
          : has_any            ? ", as for a region, a layer inside a compiled graph, or a tensor subclass"
                               : "; record it again with this release");
}

Cut Cuts::cut_of(std::size_t place) const {
  const Schedule::Call& call = schedule_.calls[place];
  const absl::flat_hash_set<LayerId> layers = layers_within(schedule_, call);
  const auto next = std::ranges::upper_bound(forwards_[call.layer], place);
  const auto is_fed_back = [&](std::size_t life) {
    return next != forwards_[call.layer].end() && std::ranges::count(schedule_.calls[*next].inputs, life) != 0;
  };
  Cut cut{place};
  Tick first_free = never;
  for (auto [i, end] = schedule_.born_in(call.entered, call.exited); i < end; ++i) {
    const Schedule::Life& life = schedule_.lives[i];
    const Schedule::Call& freer = schedule_.calls[life.freed_during];
    if (schedule_.has_cache && life.freed > call.exited && freer.phase != Phase::backward &&
        is_of_cache(schedule_, life))
      cut.cached.push_back(i);
    if (life.bytes == 0 || life.freed < call.exited || life.role == Role::communication ||
        freer.phase != Phase::backward || !layers.contains(freer.layer) || !layers.contains(life.layer)) {
      continue;
    }
    const bool is_output = std::ranges::count(call.outputs, i) != 0;
    if (is_output && is_fed_back(i)) continue;
    // Autocast keeps its copy of a weight that is trained until the forward is over.
    const auto backward = std::ranges::upper_bound(backwards_, call.exited);
    const bool is_cached = life.role == Role::weight && trains_[life.layer] && backward != backwards_.end();
    cut.saved.push_back({i, is_output ? never : is_cached ? *backward : call.exited});
    first_free = std::min(first_free, life.freed);
    cut.stop = life.born;
    cut.end = std::max(cut.end, life.freed);
  }
  if (cut.saved.empty()) return cut;
  const bool is_in_loop = next != forwards_[call.layer].end() && schedule_.calls[*next].entered < first_free;
  cut.replay = is_in_loop ? schedule_.node_at(first_free) : first_node_in_need(schedule_, layers, first_free);
  for (Cut::Saved& saved : cut.saved) saved.dropped = std::min(saved.dropped, cut.replay.tick + 1);
  cut.own_bytes = schedule_.checkpoint_bytes();

  std::vector<std::pair<Tick, Bytes>> changes;
  for_each_replayed(schedule_, cut, [&](const Schedule::Life& life, Tick born, Tick freed) {
    changes.emplace_back(born, life.bytes);
    changes.emplace_back(freed, -life.bytes);
  });
  std::ranges::sort(changes);
  for (Bytes held = 0; const auto& [tick, bytes] : changes) cut.replay_high = std::max(cut.replay_high, held += bytes);
  cut.replay_high += cut.own_bytes;
  return cut;
}

std::vector<Cut> Cuts::of(LayerId layer) const {
  std::vector<Cut> cuts;
  for (const std::size_t place : forwards_[layer]) {
    if (Cut cut = cut_of(place); !cut.saved.empty()) cuts.push_back(std::move(cut));
  }
  return cuts;
}

void checkpoint(Schedule& schedule, std::span<const LayerId> layers) {
  if (layers.empty()) return;
  const Cuts all(schedule);
  std::vector<Cut> cuts;
  for (const LayerId layer : layers) {
    if (const std::string why = all.why_not(layer); !why.empty()) throw Error("--checkpoint: " + why);
  }
  require_apart(schedule, all, layers);
  for (const LayerId layer : layers) std::ranges::move(all.of(layer), std::back_inserter(cuts));

  std::vector<Schedule::Life> added;
  for (const Cut& cut : cuts) {
    const Schedule::Call& call = schedule.calls[cut.call];
    const Tick over = end_of_replay(schedule, cut);
    for_each_replayed(schedule, cut, [&](Schedule::Life copy, Tick born, Tick freed) {
      std::tie(copy.born, copy.made_in) = std::pair(born, schedule.spare_slot);
      copy.free_at(freed);
      added.push_back(copy);
    });
    added.push_back({cut.own_bytes, call.entered + 1, cut.end, call.layer, Role::activation});
    added.push_back({cut.own_bytes, cut.replay.tick + 2, over, call.layer, Role::workspace});
    schedule.add_recomputation(call.layer, cut.replay, over);
  }
  for (const Cut& cut : cuts) {
    for (const auto& [life, dropped] : cut.saved) schedule.lives[life].free_at(dropped);
    for (const std::size_t life : cut.cached) schedule.lives[life].free_at(schedule.calls[cut.call].exited);
  }
  for (const Cut& cut : cuts) {
    for (const std::size_t input : schedule.calls[cut.call].inputs) {
      if (schedule.lives[input].freed < cut.end) schedule.lives[input].free_at(cut.end);
    }
  }
  schedule.lives.insert(schedule.lives.end(), added.begin(), added.end());
}

}  // namespace layermem::planning
