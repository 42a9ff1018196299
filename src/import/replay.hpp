// Runs a snapshot through the ledger, as the events that a recording would have had.
#pragma once

#include "import/snapshot.hpp"
#include "ledger/ledger.hpp"

#include <algorithm>

namespace layermem::importing {

/// What the figures list as their source.
inline constexpr const char* snapshot_source = "torch snapshot";
inline constexpr const char* snapshot_warning =
    "A snapshot shows no names of modules, no shapes, and no memory outside PyTorch's GPU allocator. Its layers are "
    "call sites, and its roles are inferred.";

inline bool is_of_snapshot(const SpaceFigures& space) {
  return std::ranges::count(space.sources, snapshot_source) != 0;
}

enum class Steps : std::uint8_t {
  /// Steps end where frames and annotations say. As in a profile, the first, each peak's and the latest are kept.
  found,
  /// The whole trace is step 1, and is kept with nothing thinned: what a model of the allocator needs. That step has
  /// not ended if the job ran out of memory.
  one,
};

/// Each device of `snapshot` has been rewound.
ledger::SavedState replay(const Snapshot& snapshot, RankFigures about, Steps steps);

}  // namespace layermem::importing
