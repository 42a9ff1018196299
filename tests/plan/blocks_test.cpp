#include "plan/blocks.hpp"

#include "ledger/script.hpp"

namespace layermem::test {
namespace {

class PlannedBlocks : public testing::Test, public Script {
 protected:
  /// Of every kept step.
  planning::Blocks blocks(const std::string& name = "host") {
    const ledger::SavedState saved = state();
    std::vector<const ledger::KeptStep*> steps;
    for (const ledger::KeptStep& step : saved.steps) {
      if (step.number <= saved.figures.steps) steps.push_back(&step);
    }
    std::ranges::sort(steps, {}, &ledger::KeptStep::number);
    return planning::blocks_of(named(saved.figures.spaces, name), steps);
  }

  static std::vector<Bytes> sizes_of(const planning::Blocks& blocks, const planning::GroupKey& key) {
    std::vector<Bytes> sizes;
    for (const std::size_t block : blocks.groups.at(key).blocks) sizes.push_back(blocks.blocks.at(block).bytes);
    return sizes;
  }

  static std::vector<Bytes> uses_of(const planning::Blocks& blocks) {
    std::vector<Bytes> uses;
    for (const planning::Event& event : blocks.events) {
      if (event.change.kind == ledger::Change::use) uses.push_back(event.change.bytes);
    }
    return uses;
  }
};

using testing::ElementsAre;

TEST_F(PlannedBlocks, AreGroupedByLayerPhaseAndRoleInOrderOfBirth) {
  for (const Phase phase : {Phase::forward, Phase::backward}) {
    const auto call = enter("conv", phase);
    alloc(a, phase == Phase::forward ? 30 : 70);
    free(a);
    exit(call);
  }
  const auto call = enter("fc", Phase::forward);
  alloc(b, 200);
  alloc(a, 5);
  alloc(c, 100);
  free(a);
  exit(call);
  end_step();
  const planning::Blocks all = blocks();
  EXPECT_EQ(all.groups.size(), 4);
  EXPECT_THAT(sizes_of(all, {0, false, "conv", Phase::forward, Role::workspace}), ElementsAre(30));
  EXPECT_THAT(sizes_of(all, {0, false, "conv", Phase::backward, Role::workspace}), ElementsAre(70));
  EXPECT_THAT(sizes_of(all, {0, false, "fc", Phase::forward, Role::workspace}), ElementsAre(5));
  EXPECT_THAT(sizes_of(all, {0, false, "fc", Phase::forward, Role::activation}), ElementsAre(200, 100));
}

TEST_F(PlannedBlocks, AGroupKnowsTheMostThatItHeldAndInHowManyBlocks) {
  alloc(a, 50);
  free(a);
  alloc(a, 40);
  alloc(b, 30);
  free(a);
  alloc(a, 1);
  alloc(c, 2);
  end_step();
  const planning::Blocks all = blocks();
  const planning::Group& group = all.groups.at({0, false, "(outside)", {}, Role::other});
  EXPECT_EQ(group.high, 40 + 30);
  EXPECT_EQ(group.count_at_high, 2);
  EXPECT_EQ(all.events.at(group.high_at).change.bytes, 30);
}

TEST_F(PlannedBlocks, ALaterStepLetsGoOfTheFirstAndBuildsItsOwnStart) {
  alloc(a, 100);
  alloc(b, 7);
  free(b);
  end_step();
  alloc(b, 20);
  end_step();
  const planning::Blocks all = blocks();
  EXPECT_THAT(uses_of(all), ElementsAre(100, 7, -7, -100, 100, 20));
  EXPECT_THAT(all.peaks, ElementsAre(107, 120));
  EXPECT_THAT(sizes_of(all, {1, true, "(outside)", {}, Role::other}), ElementsAre(100));
  EXPECT_THAT(sizes_of(all, {1, false, "(outside)", {}, Role::other}), ElementsAre(20));
  EXPECT_TRUE(all.blocks.at(0).outlives_step);
  EXPECT_FALSE(all.blocks.at(1).outlives_step);
}

TEST_F(PlannedBlocks, ABlockThatChangesHandsIsOneForEachOwner) {
  alloc(a, 100);
  declare(a, 100, "conv", Role::communication);
  declare(a, 100, "fc", Role::communication);
  end_step();
  const planning::Blocks all = blocks();
  EXPECT_THAT(uses_of(all), ElementsAre(100, -100, 100));
  ASSERT_EQ(all.blocks.size(), 2);
  EXPECT_EQ(all.blocks[0].layer, layer("conv"));
  EXPECT_EQ(all.events.at(all.blocks[0].freed).change.bytes, -100);
  EXPECT_EQ(all.blocks[1].layer, layer("fc"));
  EXPECT_EQ(all.blocks[1].freed, SIZE_MAX);
}

TEST_F(PlannedBlocks, ActivationsAreSummedApartFromTheRest) {
  for (const Bytes bytes : {300, 100}) {
    const auto call = enter("conv", Phase::forward);
    alloc(a, bytes);
    alloc(b, 50);
    free(b);
    exit(call);
    free(a);
    end_step();
  }
  const planning::Blocks all = blocks();
  EXPECT_THAT(all.most_activations, ElementsAre(300, 100));
  EXPECT_EQ(all.activation_highs.at(layer("conv")), 300);
  EXPECT_EQ(all.layer_highs.at(layer("conv")), 350);
}

TEST_F(PlannedBlocks, SegmentsAndOtherSpacesAreLeftOut) {
  alloc(a, 100);
  space = LAYERMEM_CUDA(1);
  add(Kind::segment_alloc, b, MiB);
  alloc(b, 512);
  end_step();
  EXPECT_THAT(uses_of(blocks("host")), ElementsAre(100));
  EXPECT_THAT(uses_of(blocks("cuda:1")), ElementsAre(512));
}

}  // namespace
}  // namespace layermem::test
