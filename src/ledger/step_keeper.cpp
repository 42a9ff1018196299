#include "ledger/step_keeper.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

/// With more blocks than this, a kept step starts from each layer's sums, so that a profile's size stays bounded.
constexpr std::size_t most_kept_blocks = 100'000;

std::vector<Change> sums_by_layer(const Tally& tally) {
  std::vector<Change> sums;
  for (const SpaceTally& space : tally.spaces()) {
    for (LayerId layer{}; layer < tally.layer_count(); ++layer) {
      for (const Role role : roles) {
        const Bytes bytes = space.figures().layers[layer].live[role];
        if (bytes != 0) sums.push_back(Change::of_block(space.progress().id, layer, role, bytes));
      }
    }
  }
  return sums;
}

/// What was live before `changes`, given the holdings after them: block by block, or else as sums with birth 0.
std::vector<Change> holdings_before(const Changes& changes, std::vector<Change> holdings, bool by_block) {
  std::erase_if(holdings, [&](const Change& held) { return held.birth() > changes.start(); });
  changes.for_each_span([&](std::span<const Change> span) {
    for (const Change& change : span) {
      if (change.kind != Change::use || (by_block && change.birth() > changes.start())) continue;
      holdings.push_back(
          Change::of_block(change.space, change.layer(), change.role, -change.bytes, by_block ? change.birth() : 0));
    }
  });
  net(holdings);
  return holdings;
}

}  // namespace

bool StepKeeper::stays(std::uint64_t step, const Tally& tally) {
  return step == 1 || std::ranges::any_of(tally.spaces(), [&](const SpaceTally& space) {
           const std::optional<Moment>& peak_at = space.figures().peak_at;
           return peak_at && peak_at->step == step;
         });
}

void StepKeeper::keep(std::uint64_t step, BlockTable& blocks, const Tally& tally) {
  std::erase_if(steps_,
                [&](const KeptStep& kept) { return kept.number != tally.steps() && !stays(kept.number, tally); });
  const bool by_block = blocks.part_count() <= most_kept_blocks;
  ChangePacker start, changes;
  start.add(holdings_before(blocks.changes(), by_block ? blocks.holdings() : sums_by_layer(tally), by_block));
  start.add(start_);
  blocks.changes().for_each_span([&](std::span<const Change> span) { changes.add(span); });
  steps_.push_back({step, start.take(), changes.take()});
}

}  // namespace layermem::ledger
