#include "ledger/leaks.hpp"

#include "model/alarms.hpp"
#include "model/layer_names.hpp"

#include <algorithm>
#include <set>

namespace layermem::ledger {
namespace {

constexpr Bytes kib = 1024, mib = kib * kib;
/// A heap takes some steps to reach its size, and layermem's own memory is untracked too.
constexpr Bytes least_untracked_growth = 4 * mib;
constexpr Bytes own_bytes_of_layer = 2 * kib;
constexpr std::uint64_t least_untracked_steps = 8;
/// A cache that is filling looks like a leak, so a warning waits this many steps, unless memory would not last as many.
constexpr std::uint64_t patience = 32;
constexpr std::uint32_t most_finds = 4, steps_before_search = 8;

Bytes sum_of(const std::vector<Leak>& leaks) {
  return std::accumulate(leaks.begin(), leaks.end(), Bytes{0},
                         [](Bytes sum, const Leak& leak) { return sum + leak.bytes; });
}

/// A cache is meant to grow. They leak if a layer holds far more than the largest that it has described.
bool has_many_caches(const LayerFigures& layer) {
  Bytes one = 0;
  for (const TensorFigures& tensor : layer.tensors) one += tensor.role == Role::kv_cache ? tensor.bytes : 0;
  return one != 0 && layer.live[Role::kv_cache] / 8 > one;
}

/// Unless they add up. Token ids and masks grow beside a KV cache.
void drop_small(std::vector<Leak>& leaks, const SpaceFigures& space) {
  Bytes caches = 0, in_small_leaks = 0;
  for (const LayerFigures& layer : space.layers) caches += layer.max[Role::kv_cache];
  const Bytes least = std::max(caches / 16, std::clamp(space.peak_bytes / 1000, 4 * kib, mib));
  for (const Leak& leak : leaks) in_small_leaks += leak.bytes < least ? leak.bytes : 0;
  if (in_small_leaks < least) std::erase_if(leaks, [&](const Leak& leak) { return leak.bytes < least; });
}

}  // namespace

void Trends::end_step(std::uint64_t step, const SpaceFigures& space, std::span<const LayerId> changed,
                      std::optional<Bytes> untracked_bytes) {
  before.resize(space.layers.size());
  for (const LayerId layer : changed) {
    const ByRole& live = space.layers[layer].live;
    if (live.values == before[layer].values) continue;
    for (const Role role : roles) {
      if (step == 1 || live[role] == before[layer][role]) continue;
      const auto [entry, is_new] = held.try_emplace({layer, role});
      if (is_new && step == 2) entry->second.add(1, before[layer][role]);
      if (is_new) entry->second.now = before[layer][role];
      entry->second.add(step, live[role]);
    }
    before[layer] = live;
  }
  if (!untracked_bytes) return;
  if (!untracked) untracked = Trend{.now = *untracked_bytes};
  untracked->add(step, *untracked_bytes);
}

void Trends::review(std::uint64_t step, const SpaceFigures& space) {
  // Every step at first, since a large leak kills within a few.
  if (step >= patience && step % 8 != 0 && step != found_step + 1) return;
  std::vector<Leak> now = leaks(step, space);
  const auto outlook =
      model::outlook_of(space.limits, [&](const Limit& /*any*/) { return model::bytes_per_step(now); });
  const bool is_urgent = outlook && outlook->steps < patience;
  const auto is_untracked = [](const Leak& leak) { return leak.layer.empty(); };
  const bool has_outgrown = finds != 0 && space.live_bytes - found_live > 4 * sum_of(now);  // something else grows too
  const auto is_new = [&](const Leak& leak) {
    if (leak.layer == workers_layer || (!is_urgent && step - leak.first_step + 1 < steps_before_search)) return false;
    return has_outgrown || now.size() > found_count || leak.first_step > found_step ||
           (is_untracked(leak) && !has_found_untracked);
  };
  if (finds < most_finds && std::ranges::any_of(now, is_new)) {
    found_step = step, found_count = now.size(), found_live = space.live_bytes, ++finds;
    has_found_untracked |= std::ranges::any_of(now, is_untracked);
    clues.clear(), untracked_clue = 0;
  }
  // A warning gives the adapter one step in which to find the keeper.
  const auto has_lasted = [&](const Leak& leak) {
    return step - leak.first_step + 1 >= patience && step != found_step;
  };
  const bool is_alarming = is_urgent || std::ranges::any_of(now, has_lasted);
  if (!is_alarming || sum_of(now) < sum_of(alarming)) return;
  alarming = std::move(now);
  for (Leak& leak : alarming) leak.last_step = step;
}

std::vector<Leak> Trends::ended(const std::vector<Leak>& leaks) const {
  std::set<std::pair<std::string_view, std::optional<Role>>> going_on;
  for (const Leak& leak : leaks) going_on.emplace(leak.layer, leak.role);
  std::vector<Leak> ended = alarming;
  std::erase_if(ended, [&](const Leak& leak) { return going_on.contains({leak.layer, leak.role}); });
  return ended;
}

std::vector<Leak> Trends::leaks(std::uint64_t steps, const SpaceFigures& space) const {
  std::vector<Leak> leaks;
  Bytes tracked = 0;
  for (const auto& [account, trend] : held) {
    std::optional<Leak> leak = trend.growth(steps);
    if (!leak) continue;
    leak->layer = space.layers[account.first].name;
    leak->role = account.second;
    if (const auto clue = clues.find(account.first); clue != clues.end()) leak->clue = clue->second;
    tracked += leak->bytes;
    if (account.second == Role::kv_cache && !has_many_caches(space.layers[account.first])) continue;
    leaks.push_back(std::move(*leak));
  }
  if (!leaks.empty()) drop_small(leaks, space);
  // Blocks that leak take their allocator's overhead with them.
  if (const std::optional<Leak> leak = untracked ? untracked->growth(steps) : std::nullopt;
      leak &&
      leak->bytes >= std::max({least_untracked_growth, std::ssize(space.layers) * own_bytes_of_layer, tracked / 4,
                               untracked->now / 50}) &&
      steps - leak->first_step + 1 >= least_untracked_steps) {
    leaks.push_back(*leak);
    leaks.back().clue = untracked_clue;
  }
  if (children.leak) {
    Leak& leak = leaks.emplace_back(*children.leak);
    if (steps - leak.last_step <= (leak.last_step - leak.first_step) / 2) leak.last_step = 0;  // readings are sparse
  }
  std::ranges::stable_sort(leaks, std::greater(), &Leak::bytes_per_step);
  return leaks;
}

bool Trends::is_sound(std::uint64_t steps, std::size_t layers) const {
  return (!untracked || untracked->is_sound(steps)) && std::ranges::all_of(held, [&](const auto& entry) {
           return entry.first.first < layers && entry.second.is_sound(steps);
         });
}

}  // namespace layermem::ledger
