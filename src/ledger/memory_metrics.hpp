// The metrics of windows that come from the ledger itself: each space's highs, retries and failures.
#pragma once

#include "ledger/space_tally.hpp"
#include "ledger/window_tally.hpp"

namespace layermem::ledger {

/// Gives the open windows the highest that the space has had since the last edge of any.
void measure_memory(WindowTally& windows, const SpaceTally& space);

/// One more retry or failure. An allocator's own count, where it gives one, takes the place of the ledger's.
void count(WindowTally& windows, SpaceTally& space, MemoryMetric metric, std::optional<Bytes> allocators_total = {});
/// Since the start.
double count_of(const WindowTally& windows, const SpaceTally& space, MemoryMetric metric);

}  // namespace layermem::ledger
