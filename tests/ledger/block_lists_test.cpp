// The lists of blocks: at the peak, now, at a failure and in a leak.
#include "ledger/script.hpp"

namespace layermem::test {
namespace {

using testing::ElementsAre, testing::IsEmpty;

class BlockListing : public testing::Test, public Script {
 protected:
  /// The line, bytes, count and first step of each entry.
  using Brief = std::tuple<std::uint32_t, Bytes, std::uint64_t, std::uint64_t>;
  static std::vector<Brief> briefly(const std::vector<BlockFigures>& list) {
    std::vector<Brief> entries;
    entries.reserve(list.size());
    for (const BlockFigures& each : list) {
      entries.emplace_back(each.made.site.value_or(Site{}).line, each.bytes, each.count, each.first_step);
    }
    return entries;
  }

  BlockLists at_peak() { return given(figures().spaces[0].blocks_at_peak); }
  BlockLists live() { return given(figures().spaces[0].blocks_live); }
  void made_in(const char* name, Address address, Bytes bytes) {
    const auto call = enter(name, Phase::forward);
    alloc(address, bytes);
    exit(call);
  }
};

TEST_F(BlockListing, BlocksOfOneLayerRoleSiteAndSizeAreOneEntryAndThoseOfOneSiteAnother) {
  go_to(7);
  made_in("fc1", a, 100);
  made_in("fc1", a + MiB, 100);
  made_in("fc1", b, 30);
  made_in("fc2", c, 100);
  go_to(9);
  made_in("fc1", c + MiB, 150);
  const BlockLists lists = at_peak();
  EXPECT_THAT(briefly(lists.blocks),
              ElementsAre(Brief{7, 200, 2, 1}, Brief{9, 150, 1, 1}, Brief{7, 100, 1, 1}, Brief{7, 30, 1, 1}));
  EXPECT_THAT(briefly(lists.sites), ElementsAre(Brief{7, 330, 4, 1}, Brief{9, 150, 1, 1}));
  EXPECT_EQ(std::tuple(lists.sites[0].layer, lists.sites[0].shapes_differ, lists.sites[1].layer),
            std::tuple("", true, "fc1"));
  const Provenance& made = lists.blocks[0].made;
  EXPECT_EQ(std::tuple(given(made.site).file, given(made.site).function, made.operator_name, made.own_site.has_value()),
            std::tuple("model.py", "forward", "aten::op", false));
}

TEST_F(BlockListing, AfterTwoHundredOneEntryHasTheRest) {
  for (Bytes i = 1; i <= 203; ++i) alloc(a + i * KiB, i);
  const std::vector<BlockFigures> list = at_peak().blocks;
  ASSERT_EQ(list.size(), 201);
  EXPECT_EQ(std::tuple(list[0].bytes, list[199].bytes), std::tuple(203, 4));
  EXPECT_EQ(std::tuple(list[200].bytes, list[200].count, list[200].role, list[200].layer),
            std::tuple(6, 3, std::nullopt, ""));
}

TEST_F(BlockListing, TheHighestSiteFitsBesideTheLargestBlock) {
  go_to(most_sites + 1);
  alloc(a, ledger::largest_block);
  cut();
  EXPECT_THAT(briefly(live().blocks), ElementsAre(Brief{most_sites + 1, ledger::largest_block, 1, 1}));
}

TEST_F(BlockListing, ThePeaksBlocksKeepTheirShapesAndStepsLongAfterTheyAreFreed) {
  go_to(1);
  alloc(a, 64);
  end_step();
  end_step();
  go_to(2);
  alloc(b, 4000);
  set_shape(b, "bfloat16", {2, 1000});
  end_step();
  free(b);
  go_to(3);
  for (int step = 4; step <= 3000; ++step) {
    if (step == 1500) alloc(b, 12);
    alloc(c, 8);
    set_shape(c, "float64", {});
    if (step != 3000) free(c);
    end_step();
  }
  const std::vector<BlockFigures> peak = at_peak().blocks, now = live().blocks;
  ASSERT_THAT(briefly(peak), ElementsAre(Brief{2, 4000, 1, 3}, Brief{1, 64, 1, 1}));
  EXPECT_EQ(std::tuple(peak[0].dtype, peak[0].shape, peak[1].dtype),
            std::tuple("bfloat16", std::vector<std::int64_t>{2, 1000}, ""));
  ASSERT_THAT(briefly(now), ElementsAre(Brief{1, 64, 1, 1}, Brief{3, 12, 1, 1500}, Brief{3, 8, 1, 3000}));
  EXPECT_EQ(std::tuple(now[1].dtype, now[2].dtype, now[2].shape.size()), std::tuple("", "float64", 0));
}

TEST_F(BlockListing, AShapeOfSixteenLargeExtentsArrivesWholeAndOneThatMakesNoSenseIsLeftOut) {
  const std::vector<std::int64_t> extents(16, Bytes{1} << 48U);
  alloc(a, 30);
  set_shape(a, "float8_e4m3fnuz", extents);
  alloc(b, 20);
  set_shape(b, "float32", {-5});
  set_shape(c, "float32", {5});
  cut();
  const std::vector<BlockFigures> list = live().blocks;
  EXPECT_EQ(std::tuple(list.at(0).dtype, list.at(0).shape), std::tuple("float8_e4m3fnuz", extents));
  EXPECT_EQ(list.at(1).dtype, "");
}

TEST_F(BlockListing, BlocksOfDifferentShapesAndPartsOfABlockHaveNone) {
  for (const Address address : {a, b}) alloc(address, 24);
  set_shape(a, "float32", {2, 3});
  set_shape(b, "float32", {3, 2});
  alloc(c, 16);
  set_shape(c, "float32", {4});
  declare(c, 12, "fc", Role::weight);
  const std::vector<BlockFigures> list = live().blocks;
  ASSERT_EQ(list.size(), 3);
  EXPECT_TRUE(list[0].shapes_differ);
  for (const BlockFigures& entry : list) EXPECT_EQ(entry.dtype, "");
}

TEST_F(BlockListing, AFailureHasItsOwnSiteAndTheBlocksOfItsMoment) {
  go_to(1);
  made_in("fc", a, 500);
  end_step();
  go_to(2);
  alloc(b, 70);
  go_to(3);
  add(Kind::failure, 0, 9 * MiB);
  free(a);
  alloc(c, 1);
  const Failure failure = figures().failures.at(0);
  EXPECT_EQ(std::tuple(failure.bytes, given(failure.made.site).line), std::tuple(9 * MiB, 3));
  EXPECT_THAT(briefly(given(failure.blocks).blocks), ElementsAre(Brief{1, 500, 1, 1}, Brief{2, 70, 1, 2}));
}

TEST_F(BlockListing, ALeakHasOnlyTheBlocksThatCameWithIt) {
  go_to(1);
  made_in("fc", a, 64 * MiB);
  for (int step = 1; step <= 5; ++step) end_step();
  go_to(2);
  for (Address step = 6; step <= 25; ++step) {
    made_in("fc", b + step * MiB, MiB);
    end_step();
  }
  EXPECT_THAT(briefly(given(figures().spaces[0].leaks.at(0).blocks).sites), ElementsAre(Brief{2, 20 * MiB, 20, 6}));
}

TEST_F(BlockListing, WithNoBlockTheListsAreEmpty) { EXPECT_THAT(at_peak().blocks, IsEmpty()); }

}  // namespace
}  // namespace layermem::test
