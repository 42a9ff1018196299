#include "ledger/script.hpp"

namespace layermem::test {
namespace {

class Rules : public testing::Test, public Script {};

TEST_F(Rules, ScratchIsWorkspaceAndTheOutputIsAnActivation) {
  const auto call = enter("conv", Phase::forward);
  alloc(a, 64 * MiB);
  alloc(b, 4 * MiB);
  free(a);
  exit(call);
  const LayerFigures conv = layer_of(figures(), "conv");
  EXPECT_EQ(held(conv.at_peak), (Held{{"workspace", 64 * MiB}, {"activation", 4 * MiB}}));
  const PhaseFigures& forward = conv.phases[Phase::forward];
  EXPECT_EQ(std::tuple(forward.calls, forward.workspace_bytes, forward.retained_bytes, forward.rise_bytes),
            std::tuple(1, 64 * MiB, 4 * MiB, 68 * MiB));
}

TEST_F(Rules, OnlyTheRiseIncludesChildren) {
  const auto outer = enter("block", Phase::forward);
  alloc(a, 10);
  const auto inner = enter("block.conv", Phase::forward);
  alloc(b, 100);
  alloc(c, 5);
  free(b);
  exit(inner);
  exit(outer);
  const PhaseFigures forward = layer_of(figures(), "block").phases[Phase::forward];
  EXPECT_EQ(
      std::tuple(forward.workspace_bytes, forward.retained_bytes, forward.rise_bytes, forward.first_step_growth_bytes),
      std::tuple(0, 10, 115, 10));
}

TEST_F(Rules, AGradientRecognisedAfterThePeakIsRightAtThePeak) {
  const auto call = enter("fc", Phase::backward);
  alloc(a, 100);
  alloc(b, 50);
  exit(call);
  free(b);
  declare(a, 100, "fc", Role::gradient);
  const LayerFigures fc = layer_of(figures(), "fc");
  EXPECT_EQ(held(fc.at_peak), (Held{{"gradient", 100}, {"activation_gradient", 50}}));
  EXPECT_EQ(held(fc.max), held(fc.at_peak));
}

TEST_F(Rules, AFlatBufferIsSplitAndASharedBufferChangesHands) {
  alloc(a, 1000);
  declare(a, 300, "one", Role::weight);
  declare(a + 300, 600, "two", Role::weight);
  declare(a, 300, "two", Role::workspace);
  const RankFigures rank = figures();
  EXPECT_EQ(held(layer_of(rank, "one").at_peak), (Held{{"weight", 300}}));
  EXPECT_EQ(held(layer_of(rank, "two").live), (Held{{"weight", 600}, {"workspace", 300}}));
  EXPECT_EQ(held(layer_of(rank, "(outside)").max), (Held{{"other", 100}}));
  free(a + 300);
  free(a);
  EXPECT_EQ(figures().spaces[0].live_bytes, 0);
  EXPECT_EQ(figures().quality.unknown_frees, 1);
}

TEST_F(Rules, DeclaringUnseenMemoryIsCountedAndChangesNothing) {
  declare(a, 100, "fc", Role::weight);
  EXPECT_EQ(figures().quality.unseen_declarations, 1);
  EXPECT_EQ(figures().spaces[0].peak_bytes, 0);
}

TEST_F(Rules, OnlyAnOpenMpWorkerBorrowsACallAndOnlyIfThereIsJustOne) {
  enter("one", Phase::forward);
  thread = 0;
  alloc(a, 1);
  openmp_worker = true;
  alloc(b, 10);
  thread = 2;
  enter("two", Phase::forward);
  thread = 0;
  alloc(c, 100);
  end_step();
  EXPECT_EQ(held(layer_of(figures(), "one").live), (Held{{"activation", 10}}));
  EXPECT_EQ(held(layer_of(figures(), "(outside)").live), (Held{{"other", 101}}));
}

TEST_F(Rules, ABlockIsUndecidedWhileItsCallIsOpenAtDeathOrAtAFullJournal) {
  const auto call = enter("conv", Phase::backward);
  alloc(a, 100);
  EXPECT_EQ(held(layer_of(figures(), "conv").live), (Held{{"undecided", 100}}));
  EXPECT_EQ(figures().open_call.value_or(Moment{}).layer, "conv");
  cut();
  cut();
  exit(call);
  EXPECT_EQ(held(layer_of(figures(), "conv").live), (Held{{"activation_gradient", 100}}));
  EXPECT_EQ(figures().quality.split_steps, 1);
}

TEST_F(Rules, EachSpaceHasItsOwnPeakAndItsOwnAddresses) {
  const auto call = enter("conv", Phase::forward);
  alloc(a, 100);
  space = LAYERMEM_CUDA(3);
  alloc(a, 7);
  free(a);
  exit(call);
  const RankFigures rank = figures();
  ASSERT_EQ(rank.spaces.size(), 2);
  EXPECT_EQ(held(layer_of(rank, "conv", "host").at_peak), (Held{{"activation", 100}}));
  EXPECT_EQ(held(layer_of(rank, "conv", "cuda:3").at_peak), (Held{{"workspace", 7}}));
  EXPECT_EQ(layer_of(rank, "conv", "cuda:3").phases[Phase::forward].calls, 1);
}

TEST_F(Rules, AnAddressThatIsAllocatedAgainCountsOnce) {
  alloc(a, 100);
  alloc(a, 60);
  EXPECT_EQ(figures().spaces[0].peak_bytes, 100);
  EXPECT_EQ(figures().spaces[0].live_bytes, 60);
  EXPECT_EQ(figures().quality.missed_frees, 1);
}

TEST_F(Rules, AFailureRecordsWhereAndHowMuch) {
  alloc(a, 100);
  enter("third", Phase::forward);
  add(Kind::failure, 0, 60 * MiB);
  const Failure failure = figures().failures.at(0);
  EXPECT_EQ(std::tuple(failure.at.layer, failure.bytes, failure.live_bytes), std::tuple("third", 60 * MiB, 100));
}

TEST_F(Rules, UntrackedIsNeverNegative) {
  alloc(a, 100);
  add(Kind::charge, 0, 60);
  EXPECT_EQ(figures().spaces[0].reading.value_or(Reading{}).untracked_bytes(), std::nullopt);
  add(Kind::segment_alloc, b, 50);
  add(Kind::charge, 0, 170);
  EXPECT_EQ(figures().spaces[0].reading.value_or(Reading{}).untracked_bytes(), 20);
}

}  // namespace
}  // namespace layermem::test
