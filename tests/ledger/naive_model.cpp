#include "ledger/naive_model.hpp"

#include <limits>
#include <numeric>
#include <set>
#include <utility>

namespace layermem::test {
namespace {

using Time = std::size_t;  // an index into the program
constexpr Time never = std::numeric_limits<Time>::max();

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

}  // namespace

RankFigures naive_figures(const Program& program) {
  const History history(program);
  RankFigures rank;
  rank.quality = history.quality;
  SpaceFigures& space = rank.spaces.emplace_back();
  space.name = "host";
  for (const std::string& name : program_layers) space.layers.emplace_back().name = name;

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
