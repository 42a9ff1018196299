// What the ledger keeps of past steps.
#include "ledger/script.hpp"

namespace layermem::test {
namespace {

class History : public testing::Test, public Script {
 protected:
  void step(Bytes scratch) {
    const auto call = enter("conv", Phase::forward);
    alloc(MiB, scratch);
    free(MiB);
    exit(call);
    end_step();
  }

  SpaceFigures replay(const ledger::KeptStep& kept) {
    ledger::Tally tally;
    tally.define({LayerId{1}, LayerId{0}, "conv", ""});
    Quality quality;
    tally.apply(ledger::unpack(kept.start), {}, quality);
    tally.apply(ledger::unpack(kept.changes), {}, quality);
    return tally.figures().spaces[0];
  }
};

TEST_F(History, TheFirstThePeaksAndTheLatestStepReplayInFull) {
  alloc(4096, 7);
  step(100);
  alloc(8192, 20);
  step(200);
  free(4096);
  declare(8192, 15, "conv", Role::weight);
  step(900);
  step(300);
  cut();
  step(400);
  const std::vector<ledger::KeptStep> kept = state().steps;
  ASSERT_EQ(kept.size(), 3);
  EXPECT_EQ(std::tuple(kept[0].number, replay(kept[0]).peak_bytes), std::tuple(1, 107));
  EXPECT_EQ(std::tuple(kept[1].number, replay(kept[1]).peak_bytes), std::tuple(3, 920));
  EXPECT_EQ(std::tuple(kept[2].number, replay(kept[2]).peak_bytes), std::tuple(5, 420));
  EXPECT_EQ(held(named(replay(kept[1]).layers, "conv").at_peak), (Held{{"weight", 15}, {"workspace", 900}}));
}

TEST_F(History, TheLatestStepSurvivesTheStartOfTheNextWhichIsKeptToo) {
  step(900);
  step(100);
  step(200);
  alloc(4096, 7);
  const std::vector<ledger::KeptStep> kept = state().steps;
  ASSERT_EQ(kept.size(), 3);
  EXPECT_EQ(std::tuple(kept[1].number, replay(kept[1]).peak_bytes), std::tuple(3, 200));
  EXPECT_EQ(std::tuple(kept[2].number, replay(kept[2]).peak_bytes), std::tuple(4, 7));
}

TEST_F(History, AStepWithTooManyBlocksStartsFromEachLayersSums) {
  for (Address i = 1; i <= 100'001; ++i) alloc(16 * MiB + 16 * i, 10);
  step(100);
  step(50);
  const ledger::KeptStep latest = state().steps.back();
  EXPECT_LT(latest.start.size(), 100);
  EXPECT_EQ(replay(latest).peak_bytes, 1'000'060);
}

TEST_F(History, TheSeriesThinsButKeepsEveryPeakAndTheFileStaysFlat) {
  std::size_t size_at_2000 = 0;
  for (int number = 1; number <= 20'000; ++number) {
    step(number == 2 ? 9000 : number == 7777 ? 5000 : 100);
    if (number == 2000) size_at_2000 = wire::encode(state()).size();
  }
  EXPECT_LT(wire::encode(state()).size(), size_at_2000 + 1000);
  const SpaceFigures host = figures().spaces[0];
  std::uint64_t next = 1;
  for (const StepFigures& steps : host.series) {
    EXPECT_EQ(steps.first, std::exchange(next, next + steps.count));
    EXPECT_EQ(steps.peak_bytes, steps.first == 2 ? 9000 : steps.first <= 7777 && 7777 < next ? 5000 : 100);
  }
  EXPECT_EQ(next, 20'001);
  EXPECT_EQ(held(named(host.layers, "conv").at_peak), (Held{{"workspace", 9000}}));
}

TEST_F(History, MarksKeepTheFirstAndTheLatest) {
  for (int i = 0; i < 1000; ++i) describe(journal::MarkMetadata{"epoch_end"});
  const std::vector<Mark> marks = figures().spaces[0].marks;
  ASSERT_EQ(marks.size(), 256);
  EXPECT_EQ(std::tuple(marks[127].ordinal, marks[128].ordinal, marks[255].ordinal), std::tuple(128, 873, 1000));
}

}  // namespace
}  // namespace layermem::test
