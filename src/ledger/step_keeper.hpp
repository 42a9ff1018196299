// Chooses the steps that are kept in full, and packs them: the first, each space's peak's, and the latest.
#pragma once

#include "ledger/block_table.hpp"
#include "ledger/kept_step.hpp"
#include "ledger/tally.hpp"

namespace layermem::ledger {

class StepKeeper {
 public:
  explicit StepKeeper(std::vector<KeptStep> steps = {}) : steps_(std::move(steps)) {}

  [[nodiscard]] const std::vector<KeptStep>& steps() const { return steps_; }
  /// Whether the step is the first, or has the peak of a space.
  static bool stays(std::uint64_t step, const Tally& tally);

  /// Call it before the tally gets a batch of changes.
  void remember_start(const Tally& tally) { start_ = tally.calls_and_segments(); }
  /// Keeps the batch that the tally got last, which must be all of `step` so far.
  void keep(std::uint64_t step, BlockTable& blocks, const Tally& tally);

 private:
  std::vector<KeptStep> steps_;
  std::vector<Change> start_;
};

}  // namespace layermem::ledger
