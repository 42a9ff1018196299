#include "plan/checkpoint_search.hpp"

#include <algorithm>
#include <numeric>

namespace layermem::planning {
namespace {

constexpr std::size_t most_tried_in_full = 10;

}  // namespace

PeakModel::PeakModel(const Schedule& schedule, std::span<const std::pair<Tick, Bytes>> levels,
                     std::span<const std::vector<Cut>> cuts, Bytes overhead) {
  std::map<std::size_t, std::size_t> inputs;
  std::vector<Tick> ends{0};
  for (const std::vector<Cut>& own : cuts) {
    std::vector<Stretch>& stretches = stretches_.emplace_back();
    for (const Cut& cut : own) {
      const Schedule::Call& call = schedule.calls[cut.call];
      const Tick replay = cut.replay.tick + 1;
      std::map<Tick, Bytes> dropped;
      for (const Cut::Saved& saved : cut.saved) dropped[saved.dropped] += schedule.lives[saved.life].bytes;
      for (const auto& [tick, bytes] : dropped) stretches.push_back({tick, replay + 1, -bytes});
      for (const std::size_t life : cut.cached)
        stretches.push_back({call.exited, schedule.lives[life].freed, -schedule.lives[life].bytes});
      stretches.push_back({replay, replay + 1, cut.replay_high});
      stretches.push_back({call.entered + 1, cut.end, cut.own_bytes});
      for (const std::size_t input : call.inputs) {
        const Schedule::Life& life = schedule.lives[input];
        if (life.freed < cut.end)
          stretches.push_back(
              {life.freed, cut.end, life.bytes, inputs.try_emplace(input, inputs.size()).first->second});
      }
    }
    for (const Stretch& stretch : stretches) ends.insert(ends.end(), {stretch.from, stretch.to});
  }
  inputs_ = inputs.size();
  std::ranges::sort(ends);
  ends.erase(std::ranges::unique(ends).begin(), ends.end());
  for (std::vector<Stretch>& stretches : stretches_) {
    for (Stretch& stretch : stretches) {
      for (Tick* tick : {&stretch.from, &stretch.to}) *tick = std::ranges::lower_bound(ends, *tick) - ends.begin();
    }
  }
  auto next = levels.begin();
  Bytes level = 0;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    for (; next != levels.end() && next->first <= ends[i]; ++next) level = next->second;
    Bytes high = level;
    for (const Tick end = i + 1 < ends.size() ? ends[i + 1] : never; next != levels.end() && next->first < end;
         ++next) {
      level = next->second;
      high = std::max(high, level);
    }
    highs_.push_back(high + overhead);
  }
}

Bytes PeakModel::peak_with(const Chosen& chosen) const {
  std::vector<Bytes> shifts(highs_.size());
  std::vector<Tick> held_until(inputs_);
  for (std::size_t candidate = 0; candidate < chosen.size(); ++candidate) {
    if (!chosen[candidate]) continue;
    for (auto [from, to, bytes, input] : stretches_[candidate]) {
      if (input != SIZE_MAX) from = std::max(from, std::exchange(held_until[input], std::max(held_until[input], to)));
      if (from < to) shifts[from] += bytes, shifts[to] -= bytes;
    }
  }
  Bytes peak = 0, shift = 0;
  for (std::size_t i = 0; i < highs_.size(); ++i) peak = std::max(peak, highs_[i] + (shift += shifts[i]));
  return peak;
}

Bytes CheckpointSearch::peak_with(const Chosen& chosen) const {
  Bytes peak = 0;
  for (const PeakModel& rank : ranks_) peak = std::max(peak, rank.peak_with(chosen));
  return peak;
}

double CheckpointSearch::cost_of(const Chosen& chosen) const {
  double cost = 0;
  for (std::size_t i = 0; i < chosen.size(); ++i) cost += chosen[i] ? candidates_[i].cost : 0;
  return cost;
}

std::vector<Chosen> CheckpointSearch::all_sets() const {
  std::vector<Chosen> sets(std::size_t{1} << candidates_.size(), Chosen(candidates_.size()));
  for (std::size_t set = 0; set < sets.size(); ++set) {
    for (std::size_t i = 0; i < candidates_.size(); ++i) sets[set][i] = (set >> i & 1U) != 0;
  }
  return sets;
}

/// A checkpoint may raise the peak, as one does whose inputs are more than it frees.
Chosen CheckpointSearch::lowest() const {
  const auto peak = [&](const Chosen& chosen) { return peak_with(chosen); };
  if (candidates_.size() <= most_tried_in_full) return std::ranges::min(all_sets(), {}, peak);
  Chosen chosen(candidates_.size(), true);
  Bytes least = peak(chosen);
  for (std::size_t i = chosen.size(); i-- > 0;) {
    chosen[i] = false;
    const Bytes without = peak(chosen);
    chosen[i] = without >= least;
    least = std::min(least, without);
  }
  return chosen;
}

Bytes CheckpointSearch::least_peak() const { return peak_with(lowest()); }

Chosen CheckpointSearch::pruned(Chosen chosen, Bytes most, std::span<const std::size_t> order) const {
  for (const std::size_t i : order) {
    if (!chosen[i]) continue;
    chosen[i] = false;
    chosen[i] = peak_with(chosen) > most;
  }
  return chosen;
}

/// Adds one at a time, and keeps it if dearer ones can then go.
Chosen CheckpointSearch::improved(Chosen chosen, Bytes most, std::span<const std::size_t> order,
                                  std::size_t work) const {
  std::size_t each = 1;
  for (const PeakModel& rank : ranks_) each += rank.size() * chosen.size();
  for (auto added = order.rbegin(); added != order.rend() && work >= each; ++added) {
    if (chosen[*added]) continue;
    work -= each;
    Chosen trial = chosen;
    trial[*added] = true;
    std::vector<std::size_t> others(order.begin(), order.end());
    std::erase(others, *added);
    trial = pruned(std::move(trial), most, others);
    if (cost_of(trial) < cost_of(chosen) * (1 - 1e-9)) chosen = std::move(trial);
  }
  return chosen;
}

std::optional<CheckpointSearch::Result> CheckpointSearch::cheapest(Bytes most, std::size_t swaps) const {
  std::vector<Chosen> sets;
  if (candidates_.size() <= most_tried_in_full) {
    sets = all_sets();
  } else if (const Chosen start = lowest(); peak_with(start) <= most) {
    // The last layers' blocks are held for the shortest time.
    std::vector<std::size_t> order(candidates_.size());
    std::iota(order.rbegin(), order.rend(), 0);
    sets.push_back(pruned(start, most, order));
    std::ranges::stable_sort(order, {}, [&](std::size_t i) {
      return static_cast<double>(candidates_[i].saved_bytes) / candidates_[i].cost;
    });
    sets.push_back(pruned(start, most, order));
    for (Chosen& chosen : sets) chosen = improved(chosen, most, order, swaps / 2);
  }
  std::optional<Result> best;
  for (const Chosen& chosen : sets) {
    const double cost = cost_of(chosen);
    if (best && cost > best->cost * (1 + 1e-9)) continue;
    const Bytes peak = peak_with(chosen);
    if (peak > most || (best && cost > best->cost * (1 - 1e-9) && peak >= best->peak)) continue;
    best = {{}, peak, cost};
    for (std::size_t i = 0; i < chosen.size(); ++i) {
      if (chosen[i]) best->layers.push_back(candidates_[i].name);
    }
  }
  return best;
}

}  // namespace layermem::planning
