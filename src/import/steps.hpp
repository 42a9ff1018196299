// Finds where steps end, from the outermost calls of a trace.
#pragma once

#include "import/snapshot.hpp"

namespace layermem::importing {

/// A step ends after the optimizer's. With no optimizer it ends at the forward that follows a backward, and with no
/// backward either, when its first model is called again.
class StepFinder {
 public:
  explicit StepFinder(const Snapshot& snapshot) : has_optimizer_(!snapshot.annotations.empty()) {
    for (const auto& [index, device] : snapshot.devices) {
      for (const Entry& entry : device.trace) {
        const Stack& stack = snapshot.stacks[entry.stack];
        has_forward_ |= stack.is_in(Phase::forward);
        has_backward_ |= stack.is_in(Phase::backward);
        has_optimizer_ |= stack.is_in(Phase::optimizer);
      }
    }
  }

  /// Whether the trace's frames show a forward or a backward.
  [[nodiscard]] bool knows_passes() const { return has_forward_ || has_backward_; }

  /// To be asked of each outermost call as it starts.
  bool ends_before(Call call) {
    const bool ends = !has_optimizer_ && call.phase == Phase::forward &&
                      (ran_backward_ || (!has_backward_ && call.layer == first_model_));
    if (ends) start_step();
    if (call.phase == Phase::forward && first_model_ == outside) first_model_ = call.layer;
    ran_backward_ |= call.phase == Phase::backward;
    return ends;
  }

  /// To be asked of each call as it ends. Of several optimizers in a row, the first ends the step.
  bool ends_after(Call call) {
    const bool ends = call.phase == Phase::optimizer && (ran_pass() || !knows_passes());
    if (ends) start_step();
    return ends;
  }

  [[nodiscard]] bool ends_with_trace() const { return !has_optimizer_ && ran_pass(); }

 private:
  [[nodiscard]] bool ran_pass() const { return ran_backward_ || first_model_ != outside; }
  void start_step() {
    first_model_ = outside;
    ran_backward_ = false;
  }

  bool has_optimizer_, has_forward_ = false, has_backward_ = false;  // in the whole trace
  LayerId first_model_ = outside;                                    // of this step
  bool ran_backward_ = false;
};

}  // namespace layermem::importing
