#include "ledger/leaks.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

constexpr Bytes kib = 1024, mib = kib * kib;
/// A heap takes some steps to reach its size, and layermem's own memory is untracked too.
constexpr Bytes least_untracked_growth = 4 * mib;
constexpr std::uint64_t least_untracked_steps = 8;

/// A cache is meant to grow. They leak if a layer holds far more than the largest that it has described.
bool has_many_caches(const LayerFigures& layer) {
  Bytes one = 0;
  for (const TensorFigures& tensor : layer.tensors) one += tensor.role == Role::kv_cache ? tensor.bytes : 0;
  return one != 0 && layer.live[Role::kv_cache] / 8 > one;
}

}  // namespace

void Trends::end_step(std::uint64_t step, const SpaceFigures& space, std::optional<Bytes> untracked_bytes) {
  before.resize(space.layers.size());
  for (LayerId layer{}; layer < before.size(); ++layer) {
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

std::vector<Leak> Trends::leaks(std::uint64_t steps, const SpaceFigures& space) const {
  // Token ids and masks grow beside a KV cache.
  Bytes caches = 0;
  for (const LayerFigures& layer : space.layers) caches += layer.max[Role::kv_cache];
  const Bytes least = std::max(caches / 16, std::clamp(space.peak_bytes / 1000, 4 * kib, mib));
  std::vector<Leak> leaks;
  Bytes tracked = 0, in_small_leaks = 0;
  for (const auto& [account, trend] : held) {
    std::optional<Leak> leak = trend.growth(steps);
    if (!leak) continue;
    leak->layer = space.layers[account.first].name;
    leak->role = account.second;
    tracked += leak->bytes;
    if (account.second == Role::kv_cache && !has_many_caches(space.layers[account.first])) continue;
    in_small_leaks += leak->bytes < least ? leak->bytes : 0;
    leaks.push_back(std::move(*leak));
  }
  if (in_small_leaks < least) std::erase_if(leaks, [&](const Leak& leak) { return leak.bytes < least; });
  // Blocks that leak take their allocator's overhead with them.
  if (const std::optional<Leak> leak = untracked ? untracked->growth(steps) : std::nullopt;
      leak && leak->bytes >= std::max({least_untracked_growth, tracked / 4, untracked->now / 50}) &&
      steps - leak->first_step + 1 >= least_untracked_steps) {
    leaks.push_back(*leak);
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
