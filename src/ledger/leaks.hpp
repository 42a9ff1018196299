// Follows what each layer of a space holds in each role, and what no source tracks, from step to step.
#pragma once

#include "ledger/changes.hpp"
#include "ledger/trend.hpp"
#include "model/figure_fields.hpp"

#include <map>

namespace layermem::ledger {

struct Trends {
  std::vector<ByRole> before;                        // by layer, at the end of the last step
  std::map<std::pair<LayerId, Role>, Trend> held{};  // only what has changed since step 1
  std::optional<Trend> untracked{};

  /// `untracked_bytes` is nothing if the step had no reading.
  void end_step(std::uint64_t step, const SpaceFigures& space, std::optional<Bytes> untracked_bytes);
  /// The fastest first.
  [[nodiscard]] std::vector<Leak> leaks(std::uint64_t steps, const SpaceFigures& space) const;
  [[nodiscard]] bool is_sound(std::uint64_t steps, std::size_t layers) const;
};
void fields(Trends& v, auto&& f) { f(1, v.before), f(2, v.held), f(3, v.untracked); }

}  // namespace layermem::ledger
