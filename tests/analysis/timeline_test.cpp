#include "analysis/timeline.hpp"
#include "analysis/merged.hpp"
#include "ledger/random_script.hpp"

namespace layermem::test {
namespace {

using analysis::Frame;
using Holders = std::map<std::pair<std::string, Role>, Bytes>;

struct Step {
  std::vector<std::string> layers;
  analysis::StepTrace trace;
  std::vector<Frame> frames;

  Step(Script script, std::uint64_t number, std::size_t most_shifts = 1'000'000) {
    const ledger::SavedState state = script.state();
    const analysis::Detail detail = analysis::merged_from(state.figures, {}, state.steps).details.at(0);
    layers = detail.layers;
    for (const ledger::KeptStep& kept : detail.steps) {
      if (kept.number != number) continue;
      trace = analysis::trace_of(kept, layers.size());
      frames = frames_of(trace, "host", most_shifts);
    }
  }

  [[nodiscard]] std::vector<Bytes> totals() const {
    std::vector<Bytes> all;
    std::ranges::transform(frames, std::back_inserter(all), &Frame::used);
    return all;
  }
  [[nodiscard]] const Frame& peak() const { return *std::ranges::max_element(frames, {}, &Frame::used); }
  [[nodiscard]] Holders holders_at(const Frame& last) const {
    Holders holders;
    for (const Frame& frame : std::span(frames.data(), &last + 1)) {
      for (const auto& shift : frame.shifts) holders[{layers.at(shift.layer), shift.role}] += shift.bytes;
    }
    std::erase_if(holders, [](const auto& entry) { return entry.second == 0; });
    return holders;
  }
};

Holders holders_of(const SpaceFigures& space, ByRole LayerFigures::* figure) {
  Holders holders;
  for (const LayerFigures& layer : space.layers) {
    for (const Role role : roles) {
      if ((layer.*figure)[role] != 0) holders[{layer.name, role}] = (layer.*figure)[role];
    }
  }
  return holders;
}

TEST(Timeline, ThePeakAndTheDeathHaveTheNaiveModelsHolders) {
  for (unsigned seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program(seed, {.cuts = false});
    const RankFigures expected = naive_figures(program);
    const SpaceFigures& host = expected.spaces.at(0);
    const Moment at = host.peak_at.value_or(Moment{});
    const Step step(script_of(program, seed % 2 == 0), at.step), last(script_of(program, false), expected.steps + 1);
    ASSERT_FALSE(step.frames.empty());
    EXPECT_EQ(step.holders_at(step.peak()), holders_of(host, &LayerFigures::at_peak));
    const analysis::StepTrace::Call& call = step.trace.calls[step.peak().instant.call];
    EXPECT_EQ(std::pair(step.layers[call.layer], call.phase), std::pair(at.layer, at.phase));
    if (program.back().kind == Action::end_step || last.frames.empty()) continue;
    EXPECT_EQ(last.holders_at(last.frames.back()), holders_of(host, &LayerFigures::live));
  }
}

TEST(Timeline, BlocksThatChangeHandsMakeNoDip) {
  Script script;
  script.alloc(4096, 100);
  script.alloc(8192, 20);
  script.end_step();
  script.declare(4096, 100, "a", Role::weight);
  script.declare(8192, 10, "a", Role::gradient);
  script.alloc(MiB, 3);
  script.declare(4096, 50, "b", Role::communication);
  script.free(4096);
  script.end_step();
  EXPECT_THAT(Step(script, 2).totals(), testing::ElementsAre(120, 120, 123, 123, 23));
}

TEST(Timeline, ThinningKeepsAPeakOfOneMomentWithItsHolders) {
  Script script;
  for (int i = 0; i < 30'000; ++i) {
    const auto call = script.enter("layer" + std::to_string(i % 50), Phase::forward);
    script.alloc(MiB, i == 12'345 ? 1001 : 1 + i % 1000);
    script.free(MiB);
    script.exit(call);
  }
  script.end_step();
  for (const std::size_t most_shifts : {100'000, 500}) {
    const Step step(script, 1, most_shifts);
    EXPECT_LE(step.frames.size(), 1 + std::min<std::size_t>(most_shifts, 8192));  // with the start
    EXPECT_EQ(step.holders_at(step.peak()), (Holders{{{"layer45", Role::workspace}, 1001}}));
    EXPECT_EQ(std::pair(step.peak().ordinal, step.frames.back().ordinal), std::pair(2 * 12'345UL + 1, 60'000UL));
  }
}

}  // namespace
}  // namespace layermem::test
