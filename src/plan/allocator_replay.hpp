// Runs a plan's events through the model of PyTorch's caching allocator.
#pragma once

#include "analysis/prediction.hpp"
#include "plan/blocks.hpp"
#include "plan/caching_allocator.hpp"

namespace layermem::planning {

struct Room {
  Bytes on_device = CachingAllocator::unlimited;  // for segments, and for the blocks of other allocators
  Bytes cap = CachingAllocator::unlimited;        // for segments

  [[nodiscard]] Bytes least() const { return std::min(on_device, cap); }
};

/// What the run's own device had for the space.
Room room_in(const SpaceFigures& space, const Failure* fatal);

/// What an allocator is asked for in each step.
class Requests {
 public:
  /// `events` are those of `blocks`, with any sizes and what-ifs.
  Requests(const Blocks& blocks, std::span<const Event> events);

  struct Outcome {
    Bytes reserved_peak = 0;
    Bytes most = 0;  // with the blocks of other allocators
    std::uint64_t retries = 0;
    std::optional<Bytes> failed_bytes{};  // it stops there
    LayerId failed_layer{};
  };

  /// With `is_as_recorded`, a step that follows a gap starts from the layout that it had. Otherwise the step before
  /// the gap is repeated until the layout has settled.
  [[nodiscard]] Outcome replay(const AllocatorSettings& settings, Room room, bool is_as_recorded) const;

  /// A failure does not name its stream. This gives it the first with which it fails again, from the latest block's on.
  void find_refused_stream(const AllocatorSettings& recorded, Room room);

  /// A whole block.
  struct Allocation {
    Bytes bytes = 0;
    LayerId layer{};
    Placement placed{};
    bool outlives_step = true;
  };
  struct Request {
    enum Kind : std::uint8_t { nothing, allocate, free, empty_cache } kind{};
    std::size_t allocation = 0;
  };
  struct Step {
    const StepFacts* facts = nullptr;
    std::vector<Allocation> allocations{};  // the older ones come first
    std::size_t older = 0;
    std::vector<Request> requests{};
  };

 private:
  std::vector<Step> steps_;
};

}  // namespace layermem::planning
