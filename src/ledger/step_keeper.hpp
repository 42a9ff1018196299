// Chooses the steps that are kept, and packs them: the first, each space's peak's, and the latest.
#pragma once

#include "ledger/block_table.hpp"
#include "ledger/step_log.hpp"
#include "ledger/tally.hpp"

namespace layermem::ledger {

/// Of one step. At about five bytes each, three or four such steps keep a profile under 4 MB.
inline constexpr std::uint64_t default_most_kept_changes = 160'000;

struct StoredKeeper {
  std::uint64_t most_changes = 0;
  Time began_ns = 0;                   // of the step that is under way
  std::optional<StoredStepLog> log{};  // of that step, if a part of it has been settled
};
void fields(StoredKeeper& v, auto&& f) { f(1, v.most_changes), f(2, v.began_ns), f(3, v.log); }

class StepKeeper {
 public:
  /// Throws Error if `stored` makes no sense.
  StepKeeper(std::vector<KeptStep> steps, StoredKeeper stored);
  StoredKeeper store();

  [[nodiscard]] const std::vector<KeptStep>& steps() const { return steps_; }
  /// Whether the step is the first, or has the peak of a space.
  static bool stays(std::uint64_t step, const Tally& tally);

  void begin_step(Time now) { began_ns_ = now; }
  /// Call it before the tally gets a batch of changes.
  void remember_start(const Tally& tally) { start_ = tally.calls_and_segments(); }
  /// Adds the batch that the tally got last. The first of a step must begin with it.
  void log(BlockTable& blocks, const Tally& tally, bool is_last);
  [[nodiscard]] bool has_log() const { return log_.has_value(); }
  /// In changes.
  [[nodiscard]] std::size_t logged() const { return log_ ? log_->size() : 0; }
  /// Keeps what has been logged, as all of `step` so far.
  void keep(std::uint64_t step, Time now, const Tally& tally, const SiteTable& sites);

 private:
  std::vector<KeptStep> steps_;
  std::uint64_t most_changes_;
  Time began_ns_;
  std::vector<Change> start_;
  std::optional<StepLog> log_;
};

}  // namespace layermem::ledger
