#include "ledger/block_history.hpp"

namespace layermem::ledger {
namespace {

constexpr std::size_t entries_of_space = 200, entries_of_failure = 32, entries_of_leak = 4;
/// Of one batch.
constexpr std::size_t most_listed_failures = 4;

}  // namespace

void BlockHistory::before_batch(const BlockLister& lister, Payloads& payloads) {
  const std::vector<SpaceTally>& tallied = lister.tally.spaces();
  spaces_.resize(tallied.size());
  for (std::size_t i = 0; i < tallied.size(); ++i) {
    spaces_[i].live_before = tallied[i].figures().live_bytes;
    spaces_[i].peak_before = tallied[i].figures().peak_bytes;
  }
  if (payloads.failures.empty()) return;
  const Changes& changes = lister.blocks.changes();
  changes.for_each_span([&](std::span<const Change> span) {
    for (const Change& failure : span) {
      if (failure.kind != Change::failure || failure.payload() + most_listed_failures < payloads.failures.size())
        continue;
      Rewind rewind;
      rewind.follow(changes, failure.space, [&](const Change& change) { return &change == &failure; });
      payloads.failures[failure.payload()].blocks = lister.list(failure.space, std::move(rewind), entries_of_failure);
    }
  });
}

void BlockHistory::after_batch(const BlockLister& lister, Tally& tally, Births& births) {
  spaces_.resize(tally.spaces().size());
  std::size_t undone = 0;
  for (std::size_t i = 0; i < spaces_.size(); ++i) {
    auto& [live_before, peak_before, to_peak] = spaces_[i];
    const SpaceId space = tally.spaces()[i].progress().id;
    if (const Bytes peak = tally.spaces()[i].figures().peak_bytes; peak > peak_before) {
      Bytes missing = peak - live_before;
      to_peak.emplace().follow(lister.blocks.changes(), space, [&](const Change& change) {
        return change.kind == Change::use && (missing -= change.bytes) == 0;
      });
    } else if (to_peak) {
      to_peak->follow(lister.blocks.changes(), space);
    }
    if (to_peak) undone += to_peak->undo.size();
  }
  const std::size_t parts = lister.blocks.part_count();
  const bool prunes = births.needs_pruning(births.kept + parts + 1024);
  if (prunes || undone > parts / 16 + 16384) list_peaks(lister, tally);
  if (prunes) births.prune(lister.blocks);
}

void BlockHistory::list_peaks(const BlockLister& lister, Tally& tally) {
  for (std::size_t i = 0; i < spaces_.size(); ++i) {
    std::optional<Rewind>& rewind = spaces_[i].to_peak;
    if (!rewind) continue;
    const SpaceId space = tally.spaces()[i].progress().id;
    tally.figures_of(space).blocks_at_peak = lister.list(space, std::move(*rewind), entries_of_space);
    rewind.reset();
  }
}

void BlockHistory::list_live(const BlockLister& lister, RankFigures& figures) {
  for (std::size_t i = 0; i < figures.spaces.size(); ++i) {
    SpaceFigures& space = figures.spaces[i];
    const SpaceId id = lister.tally.spaces()[i].progress().id;
    if (space.peak_bytes == 0) space.blocks_at_peak.emplace();
    space.blocks_live = lister.list(id, {}, entries_of_space);
    lister.list(id, space.leaks, entries_of_leak);
  }
}

}  // namespace layermem::ledger
