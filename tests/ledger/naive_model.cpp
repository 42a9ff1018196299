#include "ledger/naive_model.hpp"

#include <limits>
#include <numeric>
#include <random>
#include <set>
#include <utility>

namespace layermem::test {
namespace {

using Time = std::size_t;  // an index into the program
constexpr Time never = std::numeric_limits<Time>::max();

const std::array<std::string, 7> names{"a", "a.x", "a.x.deep", "a.y", "b", "c.only", "(outside)"};

struct Call {
  Time entered, exited = never;
};

/// The smallest unit of a block or a segment. No action tells its bytes apart.
struct Cell {
  Action::Kind level;  // the action that made it
  std::uint64_t address;
  Time born, call;
  Time freed = never;
  Time gave_way = never;        // when something that counts in its place was reported
  Time became_segment = never;  // when that was found out

  [[nodiscard]] bool is_live(Time now, bool after) const {
    return after ? born <= now && now < freed : born < now && now <= freed;
  }
};

Bytes cell_bytes_of(const Program& program) {
  Bytes bytes = 0;
  for (const Action& action : program)
    bytes = std::gcd(std::gcd(bytes, action.bytes), static_cast<Bytes>(action.address));
  return bytes;
}

bool covers(const Action& action, std::uint64_t address) {
  return action.address <= address && address < action.address + action.bytes;
}

bool is_arena(Bytes system_block, Bytes framework_block) { return system_block > 2 * framework_block + 4 * KiB; }

struct Label {
  std::string layer;
  Role role;
};

class History {
 public:
  explicit History(const Program& program) : cell_bytes(cell_bytes_of(program)), program_(program) {
    std::array<std::vector<Time>, program_threads> stacks;
    for (Time t = 0; t < program.size(); ++t) {
      const Action& action = program[t];
      std::vector<Time>& stack = stacks.at(action.thread);
      if (action.kind == Action::enter) {
        calls[t] = {t};
        stack.push_back(t);
      } else if (action.kind == Action::exit) {
        if (calls[action.entered].exited != never) ++quality.unbalanced_calls;
        for (; calls[action.entered].exited == never; stack.pop_back()) {
          calls[stack.back()].exited = t;
          if (stack.back() != action.entered) ++quality.unbalanced_calls;
        }
      } else if (action.kind == Action::alloc || action.kind == Action::system_alloc ||
                 action.kind == Action::segment_alloc) {
        make(t, stack.empty() ? never : stack.back());
      } else if (action.kind == Action::free || action.kind == Action::system_free) {
        free_block(t, action.kind == Action::free ? Action::alloc : Action::system_alloc);
      } else if (action.kind == Action::segment_free || action.kind == Action::system_unmap) {
        free_range(t, action.kind == Action::segment_free ? Action::segment_alloc : Action::system_alloc);
      }
    }
  }

  /// Hindsight: what comes before this is known at `now`.
  [[nodiscard]] Time horizon(Time now) const { return std::min(next(Action::end_step, now), next(Action::cut, now)); }

  [[nodiscard]] bool is_used(const Cell& cell, Time now) const { return cell.gave_way >= horizon(now); }
  [[nodiscard]] bool is_reserved(const Cell& cell, Time now) const { return cell.became_segment < horizon(now); }

  [[nodiscard]] Label label(const Cell& block, Time now, bool after) const {
    const Time known_until = horizon(now);
    std::optional<Label> declared;
    for (Time t = block.born; t < std::min({block.freed, known_until, program_.size()}); ++t) {
      const Action& action = program_[t];
      if (action.kind != Action::declare || !covers(action, block.address)) continue;
      if (!declared || t < now || (t == now && after)) declared = {action.layer, action.role};
    }
    if (declared) return *declared;
    if (block.call == never) return {"(outside)", Role::other};

    const Action& call = program_[block.call];
    const Time deadline = std::min(calls.at(block.call).exited, next(Action::end_step, block.born));
    if (block.freed < deadline && block.freed < known_until) return {call.layer, Role::workspace};
    if (deadline == never || deadline > known_until) return {call.layer, Role::undecided};
    const std::map<Phase, Role> by_phase{{Phase::forward, Role::activation},
                                         {Phase::recompute, Role::activation},
                                         {Phase::backward, Role::activation_gradient},
                                         {Phase::optimizer, Role::optimizer_state},
                                         {Phase::setup, Role::other}};
    return {call.layer, by_phase.at(call.phase)};
  }

  /// At or after `from`.
  [[nodiscard]] Time next(Action::Kind kind, Time from) const {
    for (Time t = from; t < program_.size(); ++t) {
      if (program_[t].kind == kind) return t;
    }
    return never;
  }

  std::map<Time, Call> calls;
  const Bytes cell_bytes;
  std::vector<Cell> cells;  // the oldest first
  Quality quality;

 private:
  /// The live cells at an address. Each lies in the one before it.
  std::vector<Cell*> pile_at(std::uint64_t address) {
    std::vector<Cell*> pile;
    for (Cell& cell : cells) {
      if (cell.address == address && cell.freed == never) pile.push_back(&cell);
    }
    return pile;
  }

  std::vector<Cell*> rest_of(Time born) {
    std::vector<Cell*> rest;
    for (Cell& cell : cells) {
      if (cell.born == born && cell.freed == never) rest.push_back(&cell);
    }
    return rest;
  }

  [[nodiscard]] bool was_declared(const Cell& cell, Time now) const {
    return std::any_of(
        program_.begin() + cell.born, program_.begin() + std::min(now, cell.gave_way),
        [&](const Action& action) { return action.kind == Action::declare && covers(action, cell.address); });
  }

  /// `under` is the block or segment in which something is reported.
  void give_way(const std::vector<Cell*>& under, Time now) {
    const Action& action = program_[now];
    const bool is_segment = action.kind == Action::segment_alloc;
    const auto is_new_ground = [&](const Cell* cell) {
      return covers(action, cell->address) && cell->became_segment == never;
    };
    if (std::ranges::none_of(under, is_new_ground)) return;
    const bool holds_a_pool = is_segment || is_arena(std::ssize(under) * cell_bytes, action.bytes);
    for (Cell* cell : under) {
      // A segment takes all of a framework's block, but only its own range of a system block.
      const bool keeps_counting = is_segment ? cell->level == Action::system_alloc : was_declared(*cell, now);
      if (keeps_counting && !covers(action, cell->address)) continue;
      cell->gave_way = std::min(cell->gave_way, now);
      if (holds_a_pool) cell->became_segment = std::min(cell->became_segment, now);
    }
  }

  void make(Time now, Time call) {
    const Action& action = program_[now];
    const std::vector<Cell*> pile = pile_at(action.address);
    const bool is_segment = action.kind == Action::segment_alloc;
    // A system block in a segment is the pool committing what it has reserved.
    const bool is_block = !is_segment && (action.kind == Action::alloc || pile.empty());
    if (!pile.empty() && action.kind != Action::system_alloc) give_way(rest_of(pile.back()->born), now);
    for (std::uint64_t address = action.address; covers(action, address); address += cell_bytes) {
      cells.push_back({action.kind, address, now, call, never, is_block ? never : now, is_segment ? now : never});
    }
  }

  /// With all that lies in it.
  void end(const Cell& ended, Time now) {
    for (Cell* cell : pile_at(ended.address)) {
      if (cell->born >= ended.born) cell->freed = now;
    }
  }

  /// The innermost of its level that starts at the address.
  void free_block(Time now, Action::Kind level) {
    Time born = never;
    for (const Cell* cell : pile_at(program_[now].address)) {
      if (cell->level == level && program_[cell->born].address == cell->address) born = cell->born;
    }
    if (born == never) ++quality.unknown_frees;
    for (const Cell* cell : rest_of(born)) end(*cell, now);
  }

  /// The innermost of its level that fills the whole range.
  void free_range(Time now, Action::Kind level) {
    const Action& action = program_[now];
    std::vector<std::vector<Cell*>> piles;
    std::size_t depth = never;
    for (std::uint64_t address = action.address; covers(action, address); address += cell_bytes) {
      std::vector<Cell*>& pile = piles.emplace_back(pile_at(address));
      std::erase_if(pile, [&](const Cell* cell) { return cell->level != level; });
      depth = std::min(depth, pile.size());
    }
    for (const std::vector<Cell*>& pile : piles) end(*pile.at(depth - 1), now);
  }

  const Program& program_;
};

using Holdings = std::map<std::string, ByRole>;

void raise(ByRole& most, Bytes& most_in_all, const ByRole& now) {
  for (const Role role : roles) most[role] = std::max(most[role], now[role]);
  most_in_all = std::max(most_in_all, total(now));
}

void observe(SpaceFigures& space, Holdings& holdings) {
  for (LayerFigures& layer : space.layers) {
    layer.live = holdings[layer.name];
    raise(layer.max, layer.max_bytes, layer.live);
    ByRole subtree = layer.live;
    for (const auto& [name, bytes] : holdings) {
      for (const Role role : roles) subtree[role] += name.starts_with(layer.name + ".") ? bytes[role] : 0;
    }
    raise(layer.subtree_max, layer.subtree_max_bytes, subtree);
  }
}

void add_phases(SpaceFigures& space, const Program& program, const History& history, const std::vector<Bytes>& totals) {
  for (const auto& [entered, call] : history.calls) {
    PhaseFigures& phase =
        std::ranges::find(space.layers, program[entered].layer, &LayerFigures::name)->phases[program[entered].phase];
    ++phase.calls;
    if (call.exited == never) continue;
    Bytes retained = 0;
    for (const Cell& cell : history.cells) {
      const bool is_left = std::min(cell.freed, cell.gave_way) > call.exited && history.is_used(cell, cell.born);
      retained += cell.call == entered && is_left ? history.cell_bytes : 0;
    }
    phase.retained_bytes = std::max(phase.retained_bytes, retained);
    for (Time t = entered; t < call.exited; ++t) {
      phase.rise_bytes = std::max(phase.rise_bytes, totals[t] - totals[entered]);
    }
  }
}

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
  std::array<std::vector<Time>, program_threads> entered;
  std::array<bool, 12> live{};
  for (int in_step = 0; std::ssize(program) < shape.actions; ++in_step) {
    Action action{.thread = below(4) % program_threads, .layer = names.at(below(names.size() - 1))};
    const int dice = in_step >= shape.longest_step ? 0 : below(100), slot = below(live.size());
    std::vector<Time>& calls = entered.at(action.thread);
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

RankFigures naive_figures(const Program& program) {
  const History history(program);
  RankFigures rank;
  rank.quality = history.quality;
  SpaceFigures& space = rank.spaces.emplace_back();
  space.name = "host";
  for (const std::string& name : names) space.layers.emplace_back().name = name;

  std::vector<Bytes> totals;
  Bytes step_peak = 0;
  PoolFigures pools;
  for (Time now = 0; now < program.size(); ++now) {
    // Just before the action too: what holds from the start of a step holds before its first action.
    for (const bool after : {false, true}) {
      Holdings holdings;
      std::set<std::uint64_t> used, reserved;
      for (const Cell& cell : history.cells) {
        if (!cell.is_live(now, after)) continue;
        if (history.is_reserved(cell, now)) reserved.insert(cell.address);
        if (!history.is_used(cell, now)) continue;
        EXPECT_TRUE(used.insert(cell.address).second) << "the model counts a byte twice";
        const Label label = history.label(cell, now, after);
        holdings[label.layer][label.role] += history.cell_bytes;
      }
      space.live_bytes = std::ssize(used) * history.cell_bytes;
      pools.reserved_bytes = std::ssize(reserved) * history.cell_bytes;
      pools.reserved_peak_bytes = std::max(pools.reserved_peak_bytes, pools.reserved_bytes);
      pools.cached_bytes =
          std::ranges::count_if(reserved, [&](auto address) { return !used.contains(address); }) * history.cell_bytes;
      observe(space, holdings);
      step_peak = std::max(step_peak, space.live_bytes);
    }
    totals.push_back(space.live_bytes);
    if (space.live_bytes > space.peak_bytes) {
      space.peak_bytes = space.live_bytes;
      pools.cached_at_peak_bytes = pools.cached_bytes;
      for (LayerFigures& layer : space.layers) layer.at_peak = layer.live;
      const Time call = std::ranges::find(history.cells, now, &Cell::born)->call;
      space.peak_at = call == never ? Moment{rank.steps + 1, "(outside)", {}}
                                    : Moment{rank.steps + 1, program[call].layer, program[call].phase};
    }
    if (program[now].kind == Action::end_step) {
      space.series.push_back({++rank.steps, 1, std::exchange(step_peak, space.live_bytes), space.live_bytes});
    }
  }
  if (pools.reserved_peak_bytes != 0) space.pools = pools;
  add_phases(space, program, history, totals);
  return rank;
}

void expect_same_totals(const RankFigures& actual, const RankFigures& expected) {
  const auto summary = [](const RankFigures& rank) {
    const SpaceFigures& space = named(rank.spaces, "host");
    const Moment moment = space.peak_at.value_or(Moment{});
    std::vector<std::pair<Bytes, Bytes>> series;
    series.reserve(space.series.size());
    for (const StepFigures& step : space.series) series.emplace_back(step.peak_bytes, step.live_bytes);
    return std::tuple(space.peak_bytes, space.live_bytes, moment.step, moment.layer, moment.phase, rank.steps, series,
                      rank.quality.unknown_frees, rank.quality.missed_frees, rank.quality.unbalanced_calls,
                      rank.quality.dropped_events);
  };
  EXPECT_EQ(summary(actual), summary(expected));
  expect_sums_agree(named(actual.spaces, "host"));
}

void expect_same_figures(const RankFigures& actual, const RankFigures& expected) {
  expect_same_totals(actual, expected);
  const auto pools_of = [](const RankFigures& rank) -> Held {
    const std::optional<PoolFigures>& pools = named(rank.spaces, "host").pools;
    if (!pools) return {};
    return {{"reserved", pools->reserved_bytes},
            {"most reserved", pools->reserved_peak_bytes},
            {"cached", pools->cached_bytes},
            {"cached at the peak", pools->cached_at_peak_bytes}};
  };
  EXPECT_EQ(pools_of(actual), pools_of(expected));
  const std::vector<LayerFigures>& layers = named(actual.spaces, "host").layers;
  for (const LayerFigures& wanted : expected.spaces.front().layers) {
    SCOPED_TRACE(wanted.name);
    const auto found = std::ranges::find(layers, wanted.name, &LayerFigures::name);
    const LayerFigures layer = found == layers.end() ? LayerFigures{} : *found;
    EXPECT_EQ(held(layer.at_peak), held(wanted.at_peak));
    EXPECT_EQ(held(layer.max), held(wanted.max));
    EXPECT_EQ(held(layer.live), held(wanted.live));
    EXPECT_EQ(layer.max_bytes, wanted.max_bytes);
    if (wanted.subtree_max_bytes != wanted.max_bytes && found != layers.end()) {
      EXPECT_EQ(held(layer.subtree_max), held(wanted.subtree_max));
      EXPECT_EQ(layer.subtree_max_bytes, wanted.subtree_max_bytes);
    }
    for (const Phase phase : phases) {
      const auto summary = [&](const LayerFigures& of) {
        return std::tuple(of.phases[phase].calls, of.phases[phase].retained_bytes, of.phases[phase].rise_bytes);
      };
      EXPECT_EQ(summary(layer), summary(wanted)) << name_of(phase);
    }
  }
}

}  // namespace layermem::test
