#include "ledger/naive_model.hpp"

#include <limits>
#include <random>
#include <utility>

namespace layermem::test {
namespace {

using Time = std::size_t;  // an index into the program
constexpr Time never = std::numeric_limits<Time>::max();
constexpr Bytes cell = 8;  // all addresses and sizes are multiples of this

const std::array<std::string, 7> names{"a", "a.x", "a.x.deep", "a.y", "b", "c.only", "(outside)"};

struct Call {
  Time entered, exited = never;
};

struct Block {
  Time born, freed = never;
  Time call = never;
};

struct Label {
  std::string layer;
  Role role;
};

class History {
 public:
  explicit History(const Program& program) : program_(program) {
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
      } else if (action.kind == Action::alloc) {
        blocks.push_back({t, never, stack.empty() ? never : stack.back()});
      } else if (action.kind == Action::free) {
        const auto block = std::ranges::find_if(
            blocks, [&](const Block& b) { return b.freed == never && program[b.born].address == action.address; });
        if (block == blocks.end()) {
          ++quality.unknown_frees;
        } else {
          block->freed = t;
        }
      }
    }
  }

  [[nodiscard]] Label label(const Block& block, std::uint64_t address, Time now, bool after) const {
    const Time known_until = std::min(next(Action::end_step, now), next(Action::cut, now));
    std::optional<Label> declared;
    for (Time t = block.born; t < std::min({block.freed, known_until, program_.size()}); ++t) {
      const Action& action = program_[t];
      const bool covers =
          action.kind == Action::declare && action.address <= address && address < action.address + action.bytes;
      if (covers && (!declared || t < now || (t == now && after))) declared = {action.layer, action.role};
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
  std::vector<Block> blocks;
  Quality quality;

 private:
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
    for (const Block& block : history.blocks) {
      retained += block.call == entered && block.freed > call.exited ? program[block.born].bytes : 0;
    }
    phase.retained_bytes = std::max(phase.retained_bytes, retained);
    for (Time t = entered; t < call.exited; ++t) {
      phase.rise_bytes = std::max(phase.rise_bytes, totals[t] - totals[entered]);
    }
  }
}

}  // namespace

Program random_program(unsigned seed, ProgramShape shape) {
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
      action.role = roles.at(below(roles.size() - 1));
    } else {
      action.kind = live.at(slot) || below(20) == 0 ? Action::free : Action::alloc;
      live.at(slot) = action.kind == Action::alloc;
    }
    program.push_back(action);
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
  for (Time now = 0; now < program.size(); ++now) {
    // Just before the action too: what holds from the start of a step holds before its first action.
    for (const bool after : {false, true}) {
      Holdings holdings;
      space.live_bytes = 0;
      for (const Block& block : history.blocks) {
        if (after ? block.born > now || block.freed <= now : block.born >= now || block.freed < now) continue;
        const Action& made = program[block.born];
        for (std::uint64_t address = made.address; address < made.address + made.bytes; address += cell) {
          const Label label = history.label(block, address, now, after);
          holdings[label.layer][label.role] += cell;
          space.live_bytes += cell;
        }
      }
      observe(space, holdings);
      step_peak = std::max(step_peak, space.live_bytes);
    }
    totals.push_back(space.live_bytes);
    if (space.live_bytes > space.peak_bytes) {
      space.peak_bytes = space.live_bytes;
      for (LayerFigures& layer : space.layers) layer.at_peak = layer.live;
      const Time call = std::ranges::find(history.blocks, now, &Block::born)->call;
      space.peak_at = call == never ? Moment{rank.steps + 1, "(outside)", {}}
                                    : Moment{rank.steps + 1, program[call].layer, program[call].phase};
    }
    if (program[now].kind == Action::end_step) {
      space.series.push_back({++rank.steps, 1, std::exchange(step_peak, 0), space.live_bytes});
    }
  }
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
                      rank.quality.unknown_frees, rank.quality.unbalanced_calls, rank.quality.dropped_events);
  };
  EXPECT_EQ(summary(actual), summary(expected));
  expect_sums_agree(named(actual.spaces, "host"));
}

void expect_same_figures(const RankFigures& actual, const RankFigures& expected) {
  expect_same_totals(actual, expected);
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
