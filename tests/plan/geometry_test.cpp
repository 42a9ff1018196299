#include "plan/geometry.hpp"

#include "figures.hpp"

namespace layermem::test {
namespace {

using planning::Extents, planning::Place;

/// What a halo adds to an extent: where that is not split, and in its first, inner and last parts.
using HaloWidths = std::array<std::int64_t, 4>;

HaloWidths widths_of(const planning::Halo& halo) { return {halo.unsplit, halo.first, halo.inner, halo.last}; }

class Geometry : public testing::Test {
 protected:
  static planning::RunShards run_on(const Extents& grid) {
    static const planning::Run run{"prof"};
    planning::RunShards shards{&run, grid};
    shards.boxes.resize(planning::product(grid));
    return shards;
  }

  /// Adds a square image, split into `parts`.
  static void add_image(planning::RunShards& run, const std::string& layer, std::int64_t size, const Extents& parts,
                        const HaloWidths& halo = {}) {
    const planning::TensorName name{layer, "in"};
    run.in_order.push_back(name);
    run.globals[name] = {1, 1, size, size};
    for (int rank = 0; rank < std::ssize(run.boxes); ++rank) {
      planning::Box& box = run.boxes[rank][name] = {Place::of_rank(parts, rank), {1, 1, 1}, {1, 1, 1}, 4};
      for (const std::size_t d : {1, 2}) {
        const std::int64_t index = box.place.index[d];
        box.local[d] = (size + parts[d] - 1 - index) / parts[d];
        box.stored[d] = box.local[d] + halo.at(parts[d] == 1 ? 0 : index == 0 ? 1 : index + 1 < parts[d] ? 2 : 3);
      }
    }
  }

  static planning::RunShards image_on(const Extents& grid, const HaloWidths& halo = {}, std::int64_t size = 12) {
    planning::RunShards run = run_on(grid);
    add_image(run, "conv", size, grid, halo);
    return run;
  }

  static planning::Geometry of(const std::vector<planning::RunShards>& runs) { return planning::geometry_of(runs); }

  static void expect_refused(const std::vector<planning::RunShards>& runs, const std::string& cause) {
    EXPECT_THAT([&] { of(runs); }, testing::ThrowsMessage<Error>(testing::HasSubstr(cause)));
  }
};

TEST_F(Geometry, RanksCountAlongWFirst) {
  EXPECT_EQ(Place::of_rank({2, 3, 4}, 1).index, (Extents{0, 0, 1}));
  EXPECT_EQ(Place::of_rank({2, 3, 4}, 4).index, (Extents{0, 1, 0}));
  EXPECT_EQ(Place::of_rank({2, 3, 4}, 23).index, (Extents{1, 2, 3}));
}

TEST_F(Geometry, RanksBeyondTheGridRepeatIt) { EXPECT_EQ(Place::of_rank({2, 3, 4}, 24 + 5).index, (Extents{0, 1, 1})); }

TEST_F(Geometry, TheFirstPartsOfAnUnevenExtentGetOneMore) {
  const planning::Sharded tensor{.global = {1, 1, 14}};
  std::array<std::int64_t, 4> extents{};
  for (int rank = 0; rank < 4; ++rank) extents.at(rank) = tensor.box_at(Place::of_rank({1, 1, 4}, rank)).local[2];
  EXPECT_THAT(extents, testing::ElementsAre(4, 4, 3, 3));
}

TEST_F(Geometry, AShardsHaloDependsOnItsPlace) {
  constexpr planning::Halo halo{.unsplit = 1, .first = 2, .inner = 7, .last = 5};
  const planning::Sharded tensor{.global = {30, 30, 30}, .halos = {halo, halo, halo}};
  EXPECT_EQ(tensor.box_at({{3, 3, 3}, {0, 1, 2}}).stored, (Extents{10 + 2, 10 + 7, 10 + 5}));
  EXPECT_EQ(tensor.box_at({{1, 2, 2}, {0, 0, 1}}).stored, (Extents{30 + 1, 15 + 2, 15 + 5}));
}

TEST_F(Geometry, AHaloTowardsNeighboursIsDoubledBetweenTwo) {
  const planning::Sharded tensor = of({image_on({1, 2, 1}, {0, 3, 0, 3})}).tensors.at(0);
  EXPECT_EQ(widths_of(tensor.halos[0]), (HaloWidths{0, 0, 0, 0}));
  EXPECT_EQ(widths_of(tensor.halos[1]), (HaloWidths{0, 3, 6, 3}));
  EXPECT_EQ(widths_of(tensor.halos[2]), (HaloWidths{0, 3, 6, 3})) << "W was never split, so it takes H's";
  EXPECT_FALSE(tensor.may_have_wider_halo_on({1, 4, 4}));
}

TEST_F(Geometry, AnEvenHaloAtBothEdgesIsTakenForPaddingButMayBeTwiceAsWide) {
  const planning::Sharded tensor = of({image_on({1, 2, 1}, {0, 2, 4, 2})}).tensors.at(0);
  EXPECT_EQ(widths_of(tensor.halos[1]), (HaloWidths{0, 2, 2, 2}));
  EXPECT_FALSE(tensor.may_have_wider_halo_on({1, 2, 2}));
  EXPECT_TRUE(tensor.may_have_wider_halo_on({1, 3, 1}));
}

TEST_F(Geometry, PaddingWhereThereIsNoSplitSettlesThatAHaloIsPadding) {
  const planning::Sharded tensor = of({image_on({1, 2, 1}, {2, 2, 2, 2})}).tensors.at(0);
  EXPECT_EQ(widths_of(tensor.halos[1]), (HaloWidths{2, 2, 2, 2}));
  EXPECT_FALSE(tensor.may_have_wider_halo_on({1, 3, 3}));
}

TEST_F(Geometry, ARankBetweenTwoOthersSettlesTheHaloOfEveryDimension) {
  const planning::Geometry geometry = of({image_on({1, 3, 2}, {0, 2, 4, 2})});
  EXPECT_TRUE(geometry.had_inner_rank);
  EXPECT_EQ(widths_of(geometry.tensors.at(0).halos[1]), (HaloWidths{0, 2, 4, 2}));
  EXPECT_EQ(widths_of(geometry.tensors.at(0).halos[2]), (HaloWidths{0, 2, 4, 2}));
  EXPECT_FALSE(geometry.tensors.at(0).may_have_wider_halo_on({1, 4, 4}));
}

TEST_F(Geometry, KnowsWhatTheRunsHaveShown) {
  const planning::Geometry geometry = of({image_on({1, 2, 2}), image_on({1, 2, 1}), image_on({1, 1, 2})});
  EXPECT_THAT(geometry.grid_sizes, testing::ElementsAre(4, 2));
  EXPECT_THAT(geometry.was_split, testing::ElementsAre(false, true, true));
  EXPECT_EQ(geometry.dimensions, 2);
  EXPECT_FALSE(geometry.had_inner_rank);
  EXPECT_FALSE(geometry.was_uneven);
  EXPECT_TRUE(of({image_on({1, 2, 1}, {}, 13)}).was_uneven);
}

TEST_F(Geometry, ACoarserTensorFollowsTheGridOnlyWhereItDidAndAWholeOneNotAtAll) {
  planning::RunShards run = image_on({1, 2, 2});
  add_image(run, "whole", 12, {1, 1, 1});
  add_image(run, "coarse", 16, {1, 2, 1});
  const std::vector<planning::Sharded> tensors = of({run}).tensors;
  ASSERT_EQ(tensors.size(), 2);
  EXPECT_EQ(tensors[0].parts_on({1, 8, 4}), (Extents{1, 8, 4}));
  const planning::Box box = tensors[1].box_at({{1, 8, 4}, {0, 5, 3}});
  EXPECT_EQ(box.place, (Place{{1, 8, 1}, {0, 5, 0}}));
  EXPECT_EQ(box.local, (Extents{1, 2, 16}));
}

TEST_F(Geometry, AGridIsTooFineOnceAShardIsEmptyOrThinnerThanItsHalo) {
  using testing::EndsWith;
  const planning::Geometry plain = of({image_on({1, 2, 1})}), with_halo = of({image_on({1, 2, 1}, {0, 3, 6, 3})});
  EXPECT_EQ(plain.too_fine({1, 12, 12}), "");
  EXPECT_THAT(plain.too_fine({1, 1, 13}), EndsWith("an extent of 12 in W, so some shards would be empty"));
  EXPECT_EQ(with_halo.too_fine({1, 4, 4}), "");
  EXPECT_THAT(with_halo.too_fine({1, 5, 1}), EndsWith("12 in H, so some shards would be thinner than their halo"));
}

TEST_F(Geometry, ATensorThatOneValueDescribesGrowsAsTheOneBeforeIt) {
  planning::RunShards large = image_on({1, 2, 2}, {}, 24), small = image_on({1, 2, 1});
  add_image(large, "deep", 6, {1, 2, 2});
  large.value = 2;
  large.globals.at({"conv", "in"})[0] = 2;
  const planning::Sharded tensor = of({large, small}).at(10).tensors.at(1);
  EXPECT_EQ(tensor.global, (Extents{1, 30, 30}));
  EXPECT_EQ(tensor.cell_bytes, 5 * 4);
}

TEST_F(Geometry, RunsWithNoSplitOrWithOtherShapesAreRefused) {
  expect_refused({image_on({1, 1, 1})}, "prof describes no shard that is split");
  expect_refused({image_on({1, 2, 2}), image_on({1, 2, 1}, {}, 24)}, "conv in are 1x1x12x12 and 1x1x24x24");
}

}  // namespace
}  // namespace layermem::test
