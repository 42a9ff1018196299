#include "analysis/summary.hpp"

#include "analysis/deaths.hpp"

#include <algorithm>

namespace layermem::analysis {
namespace {

std::optional<BlockLists> leaked_blocks(const std::vector<Finding>& findings) {
  BlockLists all;
  const auto first = std::ranges::find_if(findings, [](const Finding& each) { return each.leak.has_value(); });
  for (const Finding& each : findings) {
    if (!each.leak || !each.leak->blocks || each.rank != first->rank || each.space != first->space) continue;
    std::ranges::copy(each.leak->blocks->blocks, std::back_inserter(all.blocks));
    std::ranges::copy(each.leak->blocks->sites, std::back_inserter(all.sites));
  }
  return all.sites.empty() ? std::nullopt : std::optional(std::move(all));
}

}  // namespace

Summary::Summary(const Merged& ranks, AdviceList changes)
    : merged(ranks),
      joined(has_one_device_each(merged) ? with_devices_as_one(merged.spaces) : Spaces()),
      advice(std::move(changes)),
      warnings(warnings_of(merged)),
      deaths(deaths_in_order(merged)),
      nodes(nodes_of(merged)),
      windows(windows_across(merged.ranks)),
      energy(model::energy_of(merged.ranks)) {
  for (const auto& [name, space] : joined.empty() ? merged.spaces : joined) spaces.push_back(&space);
  std::ranges::stable_sort(spaces, std::greater(), [](const SpaceAcross* space) { return space->worst.peak_bytes; });
  findings = findings_of(merged, spaces);
  leaked = leaked_blocks(findings);
  notes = notes_of(merged, spaces);
  if (spaces.empty()) return;
  if (!merged.prediction) hints = hints_on(spaces.front()->worst, findings, advice);
  // The host is in every profile, whether or not anything watched it.
  std::erase_if(spaces, [first = spaces.front()](const SpaceAcross* space) {
    const SpaceFigures& worst = space->worst;
    return space != first && worst.sources.empty() && !worst.pools && !worst.is_unwatched_device();
  });
}

}  // namespace layermem::analysis
