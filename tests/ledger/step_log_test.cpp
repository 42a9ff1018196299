// Steps that are settled in parts, or too long to keep whole.
#include "analysis/step_trace.hpp"
#include "ledger/random_script.hpp"

#include <random>

namespace layermem::test {
namespace {

using analysis::StepTrace, ledger::Change;

constexpr std::size_t small_room = 2048;

/// What a kept step's events add up to in one space.
struct Replayed {
  using Accounts = std::map<std::pair<std::string, Role>, Bytes>;
  Bytes peak = 0;
  Accounts at_peak, live;
  bool peak_is_thinned = false;
};

Replayed replayed(const StepTrace& trace, const SpaceFigures& space, SpaceId id = host_space) {
  Replayed result;
  Bytes used = 0;
  for (std::size_t i = 0; i < trace.instants.size(); ++i) {
    for (const StepTrace::Event& event : trace.events_of(i)) {
      if (event.kind != Change::use || event.space != id) continue;
      const std::pair account(space.layers[trace.blocks[event.block].layer].name, trace.blocks[event.block].role);
      result.live[account] += event.bytes;
      if (result.live[account] == 0) result.live.erase(account);
      used += event.bytes;
    }
    if (used <= result.peak) continue;
    result.peak = used;
    result.at_peak = result.live;
    result.peak_is_thinned =
        std::ranges::any_of(trace.thinned, [&](const auto& some) { return some.first <= i && i < some.end; });
  }
  return result;
}

Replayed::Accounts accounts_of(const SpaceFigures& space, ByRole LayerFigures::* holds) {
  Replayed::Accounts accounts;
  for (const LayerFigures& layer : space.layers) {
    for (const Role role : roles) {
      if ((layer.*holds)[role] != 0) accounts[{layer.name, role}] = (layer.*holds)[role];
    }
  }
  return accounts;
}

/// For a run of one step. Returns its trace.
StepTrace expect_exact_at_peaks_and_end(const ledger::SavedState& state) {
  const StepTrace trace = analysis::trace_of(state.steps.at(0), state.figures.spaces[0].layers.size());
  for (const SpaceFigures& space : state.figures.spaces) {
    const Replayed kept = replayed(trace, space, space.name == "host" ? host_space : SpaceId{LAYERMEM_CUDA(0)});
    EXPECT_EQ(kept.peak, space.peak_bytes) << space.name;
    EXPECT_EQ(kept.at_peak, accounts_of(space, &LayerFigures::at_peak)) << space.name;
    EXPECT_EQ(kept.live, accounts_of(space, &LayerFigures::live)) << space.name;
  }
  return trace;
}

TEST(LongSteps, PackedChangesComeBackAsTheyWere) {
  std::mt19937_64 random(1);
  std::vector<Change> changes;
  const auto any = [&](unsigned bits) { return random() >> (63 - random() % bits); };
  for (int i = 0; i < 5000; ++i) {
    const auto layer = static_cast<LayerId>(any(20));
    const auto call = static_cast<CallSlot>(any(16));
    const auto space = static_cast<SpaceId>(any(8));
    const auto bytes = static_cast<Bytes>(any(48));
    const std::array choices{
        Change::of_block(space, layer, roles.at(any(3)), bytes, any(40), call, static_cast<SiteId>(any(21))),
        Change::of_enter(call, layer, phases.at(any(2)), static_cast<CallSlot>(any(16)), 0, any(56) * 64,
                         static_cast<ThreadId>(any(32))),
        Change::of_exit(call, any(56) * 64), Change::of_segments(Change::pool, space, -bytes)};
    changes.push_back(choices.at(random() % choices.size()));
    if (const Change older = changes[random() % changes.size()]; older.kind == Change::use)
      changes.push_back(older.undone());
  }
  const auto words = [](const Change& c) { return std::tuple(c.bytes, c.operand, c.account(), c.detail, c.thread); };
  EXPECT_TRUE(std::ranges::equal(ledger::unpack(ledger::pack(changes)), changes, {}, words, words));
}

TEST(LongSteps, RandomProgramsStayExactAtThePeakAndTheEndInBoundedRoom) {
  std::size_t thinned = 0;
  for (unsigned seed = 1; seed <= 12 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const ProgramShape shape{.actions = 5000, .longest_step = 1'000'000, .cuts = seed % 3 != 0};
    Program program = seed % 2 == 0 ? random_program(seed, shape) : random_program_with_pools(seed, shape);
    for (Action& action : program) action.kind = action.kind == Action::end_step ? Action::cut : action.kind;
    const ledger::SavedState state = script_of(program, false, Script(1024)).state();
    thinned += expect_exact_at_peaks_and_end(state).thinned.size();
    EXPECT_LT(ledger::unpack(state.steps[0].changes).size(), 1200);
  }
  EXPECT_GE(thinned, 12);
}

class MicroBatches : public testing::TestWithParam<int>, public Script {
 protected:
  MicroBatches() : Script(small_room) {}

  /// Each has 66 changes, and blocks whose size tells its number.
  void micro_batch(int number, Bytes more) {
    for (const Phase phase : {Phase::forward, Phase::backward}) {
      for (Address i = 0; i < 10; ++i) {
        const Address place = phase == Phase::forward ? i : 9 - i;
        const auto call = enter("net.block" + std::to_string(place), phase);
        phase == Phase::forward ? alloc(a + place * MiB, 1000 + more) : free(a + place * MiB);
        if (place == 0) alloc(b, 1), free(b);
        if (place == 0 && phase == Phase::forward) alloc(b, number), free(b);
        exit(call);
      }
    }
  }
};

TEST_P(MicroBatches, TheFirstThePeaksAndTheUpdateStayWhole) {
  constexpr int count = 700, fullest = 400, fullest_on_host = 555;
  constexpr SpaceId gpu{LAYERMEM_CUDA(0)};
  space = gpu;
  for (int number = 1; number <= count; ++number) {
    micro_batch(number, number == fullest ? 77 : 0);
    space = LAYERMEM_HOST;
    alloc(c, number == fullest_on_host ? 9 * MiB : 2);
    free(c);
    space = gpu;
    if (number % GetParam() == 0) cut();
  }
  const auto update = enter("net", Phase::optimizer);
  alloc(b, 3333);
  free(b);
  exit(update);
  end_step();

  const ledger::SavedState saved = state();
  const StepTrace trace = expect_exact_at_peaks_and_end(saved);
  EXPECT_FALSE(replayed(trace, saved.figures.spaces[1], gpu).peak_is_thinned);
  for (const Bytes scratch : {3, fullest, count, 3333})
    EXPECT_EQ(std::ranges::count(trace.blocks, scratch, &StepTrace::Block::bytes), 1) << scratch;
  EXPECT_EQ(std::ranges::count(trace.blocks, 200, &StepTrace::Block::bytes), 0);
  const std::vector<Change> kept = ledger::unpack(saved.steps[0].changes);
  EXPECT_LT(kept.size(), small_room * 11 / 10);
  std::uint64_t all = std::ranges::count_if(kept, [](const Change& change) { return change.kind != Change::thinned; });
  for (const StepTrace::Thinned& stretch : trace.thinned) all += stretch.left_out;
  const int batches = count / GetParam();
  EXPECT_NEAR(all, count * 68 + 4, batches) << "a batch that is outlined counts its first, empty place";
}

INSTANTIATE_TEST_SUITE_P(LongSteps, MicroBatches, testing::Values(1, 50, 1000));

TEST(LongSteps, AStepThatIsSettledInPartsIsKeptWholeIfItFits) {
  Script script;
  for (int step = 1; step <= 3; ++step) {
    for (Bytes bytes = 1; bytes <= 5; ++bytes) {
      script.go_to(bytes * 10);
      script.alloc(a, bytes);
      script.cut();
      script.free(a);
    }
    script.end_step();
  }
  const ledger::KeptStep latest = script.state().steps.back();
  const StepTrace trace = analysis::trace_of(latest, 1);
  EXPECT_EQ(std::tuple(latest.number, trace.blocks.size(), trace.thinned.size()), std::tuple(3, 5, 0));
  for (const StepTrace::Block& block : trace.blocks)
    EXPECT_EQ(given(latest.sites.at(block.site).site).line, block.bytes * 10);
}

}  // namespace
}  // namespace layermem::test
