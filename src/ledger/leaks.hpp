// Follows what each layer of a space holds in each role, and what no source tracks, from step to step.
#pragma once

#include "ledger/changes.hpp"
#include "ledger/children.hpp"
#include "ledger/trend.hpp"
#include "model/figure_fields.hpp"

#include <map>

namespace layermem::ledger {

struct Trends {
  std::vector<ByRole> before;                        // by layer, at the end of the last step
  std::map<std::pair<LayerId, Role>, Trend> held{};  // only what has changed since step 1
  std::optional<Trend> untracked{};
  ChildGrowth children{};
  std::vector<Leak> alarming{};   // the leaks that deserve a warning, at their largest
  std::uint64_t found_step = 0;   // the last that showed a new leak
  std::uint64_t found_count = 0;  // how many there were then
  Bytes found_live = 0;
  std::uint32_t finds = 0;
  bool has_found_untracked = false;
  std::map<LayerId, std::uint32_t> clues{};  // as Leak::clue
  std::uint32_t untracked_clue = 0;

  /// Only the `changed` layers are looked at. `untracked_bytes` is nothing if the step had no reading.
  void end_step(std::uint64_t step, const SpaceFigures& space, std::span<const LayerId> changed,
                std::optional<Bytes> untracked_bytes);
  /// Looks for new and for alarming leaks, once a step has ended and its limits are known.
  void review(std::uint64_t step, const SpaceFigures& space);
  /// The fastest first.
  [[nodiscard]] std::vector<Leak> leaks(std::uint64_t steps, const SpaceFigures& space) const;
  /// The alarming ones that are not among `leaks`.
  [[nodiscard]] std::vector<Leak> ended(const std::vector<Leak>& leaks) const;
  [[nodiscard]] bool is_sound(std::uint64_t steps, std::size_t layers) const;
};
void fields(Trends& v, auto&& f) {
  f(1, v.before), f(2, v.held), f(3, v.untracked), f(4, v.children), f(5, v.alarming), f(6, v.found_step),
      f(7, v.finds), f(8, v.has_found_untracked), f(9, v.clues), f(10, v.untracked_clue), f(11, v.found_count),
      f(12, v.found_live);
}

}  // namespace layermem::ledger
