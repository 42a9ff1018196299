#include "ledger/random_program.hpp"

#include <algorithm>
#include <random>

namespace layermem::test {
namespace {

/// Makes the allocations and frees of allocators that take their memory from each other.
class Allocators {
 public:
  explicit Allocators(unsigned seed) : random_(seed) {}

  /// Gives `action` a range, and unless it is a declaration, a kind.
  void choose(Action& action) {
    if (action.kind != Action::declare) {
      for (bool is_chosen = false; !is_chosen;) is_chosen = try_one(action);
      return;
    }
    const Bytes begin = start + below(regions * region_bytes / KiB) * KiB, end = begin + some_bytes(6 * KiB);
    for (Range& range : live_) range.declarations += range.overlaps(begin, end) ? 1 : 0;
    set(action, Action::declare, begin, end);
  }

 private:
  static constexpr Bytes start = MiB, regions = 3, region_bytes = 16 * KiB;

  struct Range {
    Action::Kind level;
    Bytes begin, end;
    int declarations = 0;
    bool is_pool = false;     // a block that is known to be reserved, in whole or in part
    bool was_filled = false;  // a system block with a framework's block that did not make it an arena
    bool held_a_segment = false;

    [[nodiscard]] bool overlaps(Bytes from, Bytes to) const { return begin < to && from < end; }
    [[nodiscard]] bool is_segment() const { return level == Action::segment_alloc; }
  };

  Bytes below(Bytes count) { return static_cast<Bytes>(random_() % count); }
  Bytes some_bytes(Bytes most) { return (1 + below(most / KiB)) * KiB; }

  /// Whether anything from `first` on lies in the range.
  [[nodiscard]] bool is_taken(std::size_t first, Bytes begin, Bytes end) const {
    return std::any_of(live_.begin() + first, live_.end(), [&](const Range& r) { return r.overlaps(begin, end); });
  }

  [[nodiscard]] bool is_outermost(std::size_t chosen) const {
    const auto holds_it = [&](const Range& r) { return r.overlaps(live_[chosen].begin, live_[chosen].end); };
    return std::none_of(live_.begin(), live_.begin() + chosen, holds_it);
  }

  static bool set(Action& action, Action::Kind kind, Bytes begin, Bytes end) {
    action.kind = kind;
    action.address = begin;
    action.bytes = end - begin;
    return true;
  }

  bool add(Action& action, Action::Kind level, Bytes begin, Bytes end) {
    for (Range& range : live_) range.held_a_segment |= level == Action::segment_alloc && range.overlaps(begin, end);
    live_.push_back({level, begin, end});
    return set(action, level, begin, end);
  }

  bool try_one(Action& action) {
    const Bytes dice = below(20);
    if (dice < 4 || live_.empty()) return try_fresh(action);
    const std::size_t chosen = dice < 7 ? live_.size() - 1 : below(std::ssize(live_));
    if (dice < 15) return try_inside(action, chosen);
    if (dice < 16) return try_grow(action, chosen);
    if (loses_what_is_under(chosen)) return false;
    return dice < 17 ? try_shrink(action, chosen) : try_free(action, chosen);
  }

  bool try_fresh(Action& action) {
    constexpr std::array levels{Action::system_alloc, Action::system_alloc, Action::alloc, Action::segment_alloc};
    const Bytes begin = start + below(regions) * region_bytes, end = begin + some_bytes(region_bytes);
    return !is_taken(0, begin, end) && add(action, levels.at(below(levels.size())), begin, end);
  }

  bool try_inside(Action& action, std::size_t chosen) {
    constexpr std::array levels{Action::alloc, Action::alloc, Action::segment_alloc, Action::system_alloc};
    Range& outer = live_[chosen];
    const Action::Kind level = levels.at(below(levels.size()));
    const Bytes begin = below(2) == 0 ? outer.begin : outer.end - some_bytes(outer.end - outer.begin);
    const Bytes end = below(4) == 0 ? outer.end : begin + some_bytes(outer.end - begin);
    if (is_taken(chosen + 1, begin, end) || (level == Action::alloc && outer.level == Action::alloc)) return false;
    if (level == Action::system_alloc && !(outer.is_segment() && is_outermost(chosen))) return false;
    const bool shows_a_pool = level == Action::segment_alloc || is_arena(outer.end - outer.begin, end - begin);
    if (is_found_too_late(chosen, shows_a_pool) || starts_two_pools(chosen)) return false;
    (shows_a_pool ? outer.is_pool : outer.was_filled) = true;
    return add(action, level, begin, end);
  }

  bool try_grow(Action& action, std::size_t chosen) {
    Range& range = live_[chosen];
    const Bytes end = range.end + some_bytes(4 * KiB);
    if (!range.is_segment() || !is_outermost(chosen) || is_taken(0, range.end, end)) return false;
    return set(action, Action::segment_alloc, std::exchange(range.end, end), end);
  }

  bool try_shrink(Action& action, std::size_t chosen) {
    Range& range = live_[chosen];
    const Bytes end = range.end, cut = end - some_bytes(4 * KiB);
    if (range.level == Action::alloc || cut <= range.begin || is_taken(chosen + 1, cut, end)) return false;
    range.end = cut;
    return set(action, range.is_segment() ? Action::segment_free : Action::system_unmap, cut, end);
  }

  bool try_free(Action& action, std::size_t chosen) {
    const Range range = live_[chosen];
    const bool ends_its_blocks = range.is_segment() || (range.is_pool && is_outermost(chosen));
    const auto is_inside = [&](const Range& r) { return r.overlaps(range.begin, range.end); };
    const auto must_go_first = [&](const Range& r) {
      const bool would_be_meant = r.level == range.level && r.begin == range.begin;
      return is_inside(r) && (!ends_its_blocks || would_be_meant || r.level == Action::system_alloc);
    };
    if (std::any_of(live_.begin() + chosen + 1, live_.end(), must_go_first)) return false;
    live_.erase(std::remove_if(live_.begin() + chosen, live_.end(), is_inside), live_.end());
    const Action::Kind of_block = range.level == Action::alloc ? Action::free : Action::system_free;
    return set(action, range.is_segment() ? Action::segment_free : of_block, range.begin, range.end);
  }

  // The three below keep out the programs for which the ledger departs from the accounting rules.

  /// The ledger's hindsight does not undo a second declaration, or a system block's having been filled.
  [[nodiscard]] bool is_found_too_late(std::size_t chosen, bool shows_a_pool) const {
    const Range& outer = live_[chosen];
    if (outer.level == Action::alloc) return outer.declarations > 1;
    if (outer.is_segment() || !is_outermost(chosen)) return false;
    return outer.declarations > 1 || (shows_a_pool ? outer.was_filled : outer.is_pool);
  }

  /// The ledger knows two reservations of a byte, so once a third has ended, the second takes the first with it.
  [[nodiscard]] bool loses_what_is_under(std::size_t chosen) const {
    return live_[chosen].is_segment() && live_[chosen].held_a_segment && !is_outermost(chosen);
  }

  /// Of two framework blocks at one address that both hold segments, the ledger expects the free of only one.
  [[nodiscard]] bool starts_two_pools(std::size_t chosen) const {
    const auto is_such = [&](const Range& r) { return r.level == Action::alloc && r.begin == live_[chosen].begin; };
    return is_such(live_[chosen]) && std::any_of(live_.begin(), live_.begin() + chosen, is_such);
  }

  std::mt19937 random_;
  std::vector<Range> live_;  // the oldest first, so each comes after those that it lies in
};

}  // namespace

Program random_program(unsigned seed, ProgramShape shape) {
  constexpr Bytes cell = 8;
  std::mt19937 random(seed);
  const auto below = [&](std::size_t count) { return static_cast<int>(random() % count); };
  Program program;
  std::array<std::vector<std::size_t>, program_threads> entered;
  std::array<bool, 12> live{};
  for (int in_step = 0; std::ssize(program) < shape.actions; ++in_step) {
    Action action{.thread = below(4) % program_threads, .layer = program_layers.at(below(program_layers.size() - 1))};
    const int dice = in_step >= shape.longest_step ? 0 : below(100), slot = below(live.size());
    std::vector<std::size_t>& calls = entered.at(action.thread);
    action.address = 4096 + 8 * cell * slot;  // slots touch, so that a declaration can span blocks
    action.bytes = cell * (1 + below(8));
    if (dice < 3) {
      action.kind = Action::end_step;
      in_step = 0;
    } else if (dice < 7 && shape.cuts) {
      action.kind = Action::cut;
    } else if (dice < 19) {
      action.kind = Action::enter;
      action.phase = phases.at(below(phases.size()));
      calls.push_back(program.size());
    } else if (dice < 31 && !calls.empty()) {
      action.kind = Action::exit;
      const int back = below(8) == 0 ? below(calls.size()) : 0;
      action.entered = *(calls.rbegin() + back);
      if (below(10) != 0) calls.erase(calls.end() - back - 1);
    } else if (dice < 43) {
      action.kind = Action::declare;
      action.address += cell * below(6);
      action.role = roles.at(below(roles.size()));
      if (action.role == Role::undecided) action.role = Role::kv_cache;
    } else {
      action.kind = live.at(slot) || below(20) == 0 ? Action::free : Action::alloc;
      live.at(slot) = action.kind == Action::alloc;
    }
    program.push_back(action);
  }
  return program;
}

Program random_program_with_pools(unsigned seed, ProgramShape shape) {
  Program program = random_program(seed, shape);
  Allocators allocators(seed);
  for (Action& action : program) {
    action.address = action.bytes = 0;
    if (action.kind == Action::alloc || action.kind == Action::free || action.kind == Action::declare)
      allocators.choose(action);
  }
  return program;
}

}  // namespace layermem::test
