// Finds which layers to checkpoint, without a replay for each set that it tries.
#pragma once

#include "plan/checkpoints.hpp"

namespace layermem::planning {

/// A layer that may be checkpointed.
struct Candidate {
  std::string name;
  double cost = 0;
  Bytes saved_bytes = 0;
};

using Chosen = std::vector<bool>;  // by candidate

/// One rank's peak for any set of candidates. Each checkpoint adds to, or takes from, a few stretches of the step.
class PeakModel {
 public:
  /// `cuts` are by candidate; `levels` are the schedule's. `overhead` is added to each peak.
  PeakModel(const Schedule& schedule, std::span<const std::pair<Tick, Bytes>> levels,
            std::span<const std::vector<Cut>> cuts, Bytes overhead);

  [[nodiscard]] Bytes peak_with(const Chosen& chosen) const;
  [[nodiscard]] std::size_t size() const { return highs_.size(); }

 private:
  struct Stretch {
    Tick from = 0, to = 0;  // once the model is built, places among the highs
    Bytes bytes = 0;
    std::size_t input = SIZE_MAX;  // if it holds one: that is counted once, however many checkpoints hold it
  };

  std::vector<std::vector<Stretch>> stretches_;  // by candidate
  std::vector<Bytes> highs_;                     // between the ends of all stretches
  std::size_t inputs_ = 0;
};

class CheckpointSearch {
 public:
  /// No candidate runs inside another.
  CheckpointSearch(std::vector<Candidate> candidates, std::vector<PeakModel> ranks)
      : candidates_(std::move(candidates)), ranks_(std::move(ranks)) {}

  struct Result {
    std::vector<std::string> layers{};
    Bytes peak = 0;
    double cost = 0;
  };

  [[nodiscard]] Bytes least_peak() const;
  /// Nothing if it finds no set with such a peak. With a few candidates it tries every set. With more, `swaps` is
  /// how much work it may spend on exchanging one for another.
  [[nodiscard]] std::optional<Result> cheapest(Bytes most, std::size_t swaps) const;

 private:
  [[nodiscard]] Bytes peak_with(const Chosen& chosen) const;
  [[nodiscard]] double cost_of(const Chosen& chosen) const;
  [[nodiscard]] std::vector<Chosen> all_sets() const;
  [[nodiscard]] Chosen lowest() const;
  [[nodiscard]] Chosen pruned(Chosen chosen, Bytes most, std::span<const std::size_t> order) const;
  [[nodiscard]] Chosen improved(Chosen chosen, Bytes most, std::span<const std::size_t> order, std::size_t work) const;

  std::vector<Candidate> candidates_;
  std::vector<PeakModel> ranks_;
};

}  // namespace layermem::planning
