// What a checkpoint around a layer's forward would do. docs/reference/advice.md has the rules.
#pragma once

#include "plan/schedule.hpp"

namespace layermem::planning {

/// A checkpoint around one call.
struct Cut {
  struct Saved {
    std::size_t life = 0;
    Tick dropped = 0;  // where the block is freed instead
  };

  std::size_t call = 0;
  std::vector<Saved> saved{};         // what its forward keeps for its backward; at least one
  std::vector<std::size_t> cached{};  // lives that only a cache of keys and values keeps; a checkpoint needs that off
  Schedule::Node replay{};            // which runs the forward again
  Tick stop = 0;                      // of the forward, as far as it is run again
  Tick end = 0;                       // until then the checkpoint holds its inputs
  Bytes own_bytes = 0;                // which it holds as long, and as many again in the replay
  Bytes replay_high = 0;              // the most that the replay holds
};

/// What each layer's checkpoints would be.
class Cuts {
 public:
  /// `schedule` has no checkpoint of ours yet, and must outlive this.
  explicit Cuts(const Schedule& schedule);

  /// Empty if the layer can be checkpointed.
  [[nodiscard]] std::string why_not(LayerId layer) const;
  /// Its forwards, as places among the calls.
  [[nodiscard]] const std::vector<std::size_t>& forwards_of(LayerId layer) const { return forwards_[layer]; }
  /// One for each forward that keeps something for a backward.
  [[nodiscard]] std::vector<Cut> of(LayerId layer) const;
  /// The time of its forwards, as a share of a step. Layers of one type that keep equal bytes get their median.
  [[nodiscard]] std::optional<double> time_share(LayerId layer) const;

 private:
  [[nodiscard]] Cut cut_of(std::size_t place) const;
  void find_seconds();

  const Schedule& schedule_;
  std::vector<std::vector<std::size_t>> forwards_;  // by layer
  std::vector<LayerId> recomputed_;                 // by layer: itself, one inside it, or 0
  std::vector<bool> trains_;                        // by layer
  std::vector<Tick> backwards_;
  std::vector<double> seconds_;  // by layer
};

/// Throws Error if a layer cannot be checkpointed, or one runs inside another.
void checkpoint(Schedule& schedule, std::span<const LayerId> layers);

}  // namespace layermem::planning
