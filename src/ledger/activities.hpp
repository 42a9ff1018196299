// Tells set-up, training and evaluation apart, and keeps each one's peak. docs/reference/accounting.md has the rules.
//
// Whether a backward follows a forward shows only later. Until then, the stretch from each forward to the next keeps a
// high of its own.
#pragma once

#include "ledger/space_tally.hpp"

namespace layermem::ledger {

struct High {
  using RawOnWire = void;
  Bytes bytes = 0;
  std::uint64_t step = 0;
  LayerId layer{};
  std::uint32_t phase = 0;  // 1 above its number; 0 outside calls
};

struct SpaceHighs {
  std::vector<High> undecided;  // for each forward; before the first, one for set-up
  std::vector<High> decided;    // by activity
  Bytes peak_bytes = 0;         // of the decided ones
  std::optional<Activity> of_peak{};
  bool may_have_graph = false;  // at evaluation's high
};
void fields(SpaceHighs& v, auto&& f) {
  f(1, v.undecided), f(2, v.decided), f(3, v.peak_bytes), f(4, v.of_peak), f(5, v.may_have_graph);
}

class Activities {
 public:
  /// Spaces are in the tally's order.
  void add_space();
  High& high_in(std::size_t space) { return spaces_[space].undecided.back(); }
  [[nodiscard]] bool is_sound(std::size_t spaces, std::size_t layers) const;
  /// For a state of an earlier format, whose past is not known.
  void start_late(std::size_t spaces);

  /// Each takes a call's `enter`.
  [[gnu::noinline]] void begin_forward(const Change& call, std::uint64_t step, std::span<const SpaceTally> spaces);
  [[gnu::noinline]] void begin_backward(const Change& call, std::uint64_t step, std::span<const SpaceTally> spaces);
  void end_backward() { open_backwards_ -= open_backwards_ == 0 ? 0 : 1; }
  void expect_no_backward();
  void end_step() { has_step_ended_ = !forwards_.empty() && !has_backward_; }

  /// A backward frees the activations of the forwards that it belongs to.
  [[nodiscard]] bool watches_frees() const { return open_backwards_ != 0 && forwards_.size() > 1; }
  void see_frees(std::span<const Change> activations);

  /// Nothing if it depends on what comes next.
  [[nodiscard]] std::optional<Activity> now() const;
  /// Sets each space's activities, and that of its peak. `may_go_on` if a backward could still have come.
  void finish(RankFigures& figures, bool may_go_on) const;

  struct Forward {
    using RawOnWire = void;
    Position opened = 0;
    LayerId layer{};
    std::uint32_t has_no_backward = 0;
  };

  friend void fields(Activities& v, auto&& f) {
    f(1, v.forwards_), f(2, v.spaces_), f(3, v.has_backward_), f(4, v.open_backwards_), f(5, v.watched_from_),
        f(6, v.oldest_freed_), f(7, v.is_late_), f(8, v.has_step_ended_);
  }

 private:
  [[nodiscard]] std::size_t last_call_of(LayerId layer) const;
  [[nodiscard]] std::size_t first_of_training() const;
  void decide(std::size_t first_of_rest, std::optional<Activity> rest);
  void join_oldest();

  std::vector<Forward> forwards_;  // since the last decision
  std::vector<SpaceHighs> spaces_;
  bool has_backward_ = false, has_step_ended_ = false;  // since the last forward
  std::uint32_t open_backwards_ = 0;
  Position watched_from_ = 0, oldest_freed_ = 0;  // births; 0 if none was freed
  bool is_late_ = false;
};

}  // namespace layermem::ledger
