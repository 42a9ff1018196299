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
      holdings.push_back(by_block ? change.undone()
                                  : Change::of_block(change.space, change.layer(), change.role, -change.bytes));
    }
  });
  net(holdings);
  return holdings;
}

/// The segments that there were before `changes`, given those after them.
std::vector<Change> segments_before(const Changes& changes, std::vector<Change> segments) {
  changes.for_each_span([&](std::span<const Change> span) {
    for (const Change& change : span) {
      if (change.kind == Change::segment) segments.emplace_back(change).bytes = -change.bytes;
    }
  });
  cancel_segments(segments);
  return segments;
}

/// Likewise for the addresses of pooled blocks. They have no bytes, because the start has the sum of those.
std::vector<Change> addresses_before(const Changes& changes, std::vector<Change> pooled) {
  changes.for_each_span([&](std::span<const Change> span) {
    for (const Change& change : span) {
      if (change.kind == Change::pool && change.birth() != 0 && change.birth() <= changes.start())
        pooled.push_back(change);
    }
  });
  std::map<std::pair<Position, SpaceId>, Address> lowest;
  for (const Change& part : pooled) {
    if (part.birth() > changes.start()) continue;
    Address& address = lowest.try_emplace({part.birth(), part.space}, part.address()).first->second;
    address = std::min(address, part.address());
  }
  pooled.clear();
  for (const auto& [block, address] : lowest)
    pooled.push_back(Change::of_pooled(block.second, block.first, address, 0));
  return pooled;
}

bool has_pools(const Tally& tally) {
  return std::ranges::any_of(tally.spaces(), [](const SpaceTally& space) { return space.figures().pools.has_value(); });
}

}  // namespace

StepKeeper::StepKeeper(std::vector<KeptStep> steps, StoredKeeper stored)
    : steps_(std::move(steps)),
      most_changes_(stored.most_changes < 1024 ? default_most_kept_changes : stored.most_changes),
      began_ns_(stored.began_ns) {
  if (stored.log) log_.emplace(std::move(*stored.log), most_changes_);
}

StoredKeeper StepKeeper::store() {
  return {most_changes_, began_ns_, log_ ? std::optional(log_->store()) : std::nullopt};
}

bool StepKeeper::stays(std::uint64_t step, const Tally& tally) {
  return step == 1 || std::ranges::any_of(tally.spaces(), [&](const SpaceTally& space) {
           const std::optional<Moment>& peak_at = space.figures().peak_at;
           return peak_at && peak_at->step == step;
         });
}

void StepKeeper::log(BlockTable& blocks, const Tally& tally, bool is_last) {
  if (!log_) {
    const bool by_block = blocks.part_count() <= most_kept_blocks;
    std::vector<Change> start =
        holdings_before(blocks.changes(), by_block ? blocks.holdings() : sums_by_layer(tally), by_block);
    start.insert(start.end(), start_.begin(), start_.end());
    if (by_block && has_pools(tally)) {
      for (const std::vector<Change>& some :
           {segments_before(blocks.changes(), blocks.segments()), addresses_before(blocks.changes(), blocks.pooled())})
        start.insert(start.end(), some.begin(), some.end());
    }
    log_.emplace(StoredStepLog{pack(start)}, most_changes_);
  }
  log_->add(blocks.changes(), is_last);
}

void StepKeeper::keep(std::uint64_t step, Time now, const Tally& tally, const SiteTable& sites) {
  if (!log_) return;
  StepLog log = std::move(*log_);
  log_.reset();
  std::erase_if(steps_,
                [&](const KeptStep& kept) { return kept.number != tally.steps() && !stays(kept.number, tally); });
  KeptStep latest{.number = step, .began_ns = began_ns_, .ended_ns = now};
  std::move(log).move_to(latest, sites);
  steps_.push_back(std::move(latest));
}

}  // namespace layermem::ledger
