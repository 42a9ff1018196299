// Keeps a reading that turns out to be slow from slowing the job.
#pragma once

#include <algorithm>
#include <utility>

namespace layermem {

/// Readings may take 1% of the time, beyond an allowance that keeps short runs and quick readings as they are.
/// Times are in seconds, on one clock.
class BackOff {
 public:
  [[nodiscard]] bool is_due(double now) const { return paid_until_ - now <= allowance / share; }

  /// One slow reading among quick ones costs nothing: it was the first, or its thread was descheduled.
  void took(double began, double ended) {
    const double seconds = ended - began;
    paid_until_ = std::max(paid_until_, began) + std::min(seconds, std::exchange(last_seconds_, seconds)) / share;
  }

 private:
  static constexpr double share = 0.01, allowance = 0.1;

  double paid_until_ = 0, last_seconds_ = 0;
};

}  // namespace layermem
