// Tells steady growth from warm-up, a cache that levels off, and sizes that go up and down.
// docs/reference/failures.md states the rules.
#pragma once

#include "model/figure_fields.hpp"

#include <optional>
#include <vector>

namespace layermem::ledger {

/// The last step that ended with `bytes` or fewer, and how many rises led there.
struct Floor {
  std::uint64_t step = 0;
  Bytes bytes = 0;
  std::uint64_t rises = 0;
};
void fields(Floor& v, auto&& f) { f(1, v.step), f(2, v.bytes), f(3, v.rises); }

/// Growth as it stood before a fall or a jump, which says nothing against it.
struct Interrupted {
  Leak leak;
  std::uint64_t step = 0;  // the last before that
  Bytes base = 0;          // where it began, plus the jump
};
void fields(Interrupted& v, auto&& f) { f(1, v.leak), f(2, v.step), f(3, v.base); }

/// What one figure has been at the ends of steps, in bounded room.
struct Trend {
  std::vector<Floor> floors;  // rising in all three members, and below `now`
  Bytes now = 0;
  std::uint64_t rises = 0;
  Bytes fall = 0, deepest_fall = 0, second_fall = 0;     // `fall` is since the last rise
  std::uint64_t fall_steps = 0, deepest_fall_steps = 0;  // how long what fell had taken to build up
  std::optional<Interrupted> interrupted{};

  /// Steps that change nothing may be left out.
  void add(std::uint64_t step, Bytes bytes);
  /// The steady growth that is still going on after `step`. It names no layer.
  [[nodiscard]] std::optional<Leak> growth(std::uint64_t step) const;
  /// Whether `add` could have made it.
  [[nodiscard]] bool is_sound(std::uint64_t step) const;

 private:
  void track_interruption(std::uint64_t step, Bytes bytes);
  [[nodiscard]] std::optional<Leak> unbroken_growth(std::uint64_t step) const;
  [[nodiscard]] std::optional<Leak> resumed_growth(std::uint64_t step) const;
};
void fields(Trend& v, auto&& f) {
  f(1, v.floors), f(2, v.now), f(3, v.rises), f(4, v.fall), f(5, v.deepest_fall), f(6, v.second_fall),
      f(7, v.fall_steps), f(8, v.deepest_fall_steps), f(9, v.interrupted);
}

}  // namespace layermem::ledger
