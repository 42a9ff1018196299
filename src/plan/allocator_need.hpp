// The cached part of a need, where PyTorch's caching allocator serves the space.
#pragma once

#include "analysis/prediction.hpp"
#include "plan/allocator_replay.hpp"

namespace layermem::planning {

/// What a run says of its allocator.
struct RecordedAllocator {
  std::optional<AllocatorSettings> settings{};  // nothing if they are not modelled
  std::string why_not{};
  Room room{};
  bool is_one_run = false, ran_out = false;
};

/// Nothing if another allocator serves the space. `fatal` is the rank's last failure, or null.
std::optional<RecordedAllocator> allocator_in(const SpaceFigures& space, const Failure* fatal, bool is_one_run);

struct AllocatorQuestion {
  std::optional<AllocatorSettings> settings{};  // in place of the run's
  std::optional<Bytes> most{};                  // that a rank may need; else one run has its own device
  bool moves_blocks = false, is_peak_only = false;
  bool compares = false;  // with the run's own settings
};

/// Sets the need's `allocator`, and its cached memory. Its peak and untracked memory must be set. Returns the most that
/// is reserved: within the room if the job fits, and else with no limit. Nothing if no settings can be replayed.
std::optional<Bytes> add_allocator(analysis::Need& need, const RecordedAllocator& recorded, Requests requests,
                                   const SpaceFigures& space, const AllocatorQuestion& question);

}  // namespace layermem::planning
