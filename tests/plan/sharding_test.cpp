#include "plan/sharding.hpp"

#include "figures.hpp"

namespace layermem::test {
namespace {

/// One layer with an image of 600 by 600 floats, which has a halo of 3 towards each neighbour. The measured ranks are
/// the first of the grids 2x2 and 2x1, whose shards are 300 by 300 and 300 by 600.
class Sharding : public testing::Test {
 protected:
  static constexpr std::size_t conv = 1;
  /// Its shard is 150 by 200, and it has all eight neighbours.
  static constexpr planning::Place inner{{1, 4, 3}, {0, 1, 1}};

  /// A size, and why it is less certain.
  using Sized = std::pair<Bytes, std::string>;

  Sharding() {
    constexpr planning::Halo halo{.first = 3, .inner = 6, .last = 3};
    geometry.tensors = {
        {.name = {"conv", "in"}, .global = {1, 600, 600}, .cell_bytes = 4, .halos = {{{}, halo, halo}}}};
    geometry.grid_sizes = {4, 2};
    geometry.had_inner_rank = true;
  }

  [[nodiscard]] planning::Sharding sizer() const {
    const RankFigures base{.spaces = {{.layers = {{.name = "(outside)"}, {.name = "conv"}}}}};
    return {geometry, base, {features_of(geometry, {grid}), features_of(geometry, {other_grid})}};
  }

  [[nodiscard]] Sized sized(const planning::Rule& rule, const planning::Place& place = inner) const {
    const char* doubt = rule.doubt_with(doubts_on(geometry, place.parts));
    return {rule.at(features_of(geometry, place)), doubt == nullptr ? "" : doubt};
  }

  [[nodiscard]] Sized sized(Role role, Bytes on_2x2, Bytes on_other, const planning::Place& place = inner) const {
    return sized(sizer().rule(conv, role, {on_2x2, on_other}), place);
  }

  planning::Geometry geometry;
  planning::Extents grid{1, 2, 2}, other_grid{1, 2, 1};
};

TEST_F(Sharding, ABlockThatIsEqualInAllRunsIsReplicated) {
  EXPECT_EQ(sized(Role::weight, MiB, MiB), Sized(MiB, ""));
  EXPECT_EQ(sized(Role::activation, 4 * 300 * 300, 4 * 300 * 300), Sized(4 * 300 * 300, ""));
}

TEST_F(Sharding, ABlockFollowsItsShardWithOrWithoutTheHalo) {
  EXPECT_EQ(sized(Role::activation, 4 * 300 * 300, 4 * 300 * 600), Sized(4 * 150 * 200, ""));
  EXPECT_EQ(sized(Role::activation, 4 * 303 * 303, 4 * 303 * 600), Sized(4 * 156 * 206, ""));
}

TEST_F(Sharding, ABlockMayHaveOtherChannelsAndAHeader) {
  EXPECT_EQ(sized(Role::activation, 28 * 300 * 300 + 64, 28 * 300 * 600 + 64), Sized(28 * 150 * 200 + 64, ""));
}

TEST_F(Sharding, AGatherFollowsTheOtherRanksShards) {
  EXPECT_EQ(sized(Role::communication, 4 * 3 * 300 * 300, 4 * 300 * 600), Sized(4 * 11 * 150 * 200, ""));
}

TEST_F(Sharding, ExchangeBuffersFollowTheNeighboursWithOrWithoutCorners) {
  constexpr Bytes line = 4 * 3, corner = 4 * 3 * 3;
  EXPECT_EQ(sized(Role::communication, 2 * (line * 600 + corner), 2 * line * 600),
            Sized(2 * (line * (2 * 150 + 2 * 200) + 4 * corner), ""));
  EXPECT_EQ(sized(Role::communication, line * 600, line * 600), Sized(line * (2 * 150 + 2 * 200), ""));
}

TEST_F(Sharding, AnExchangeBufferThatHalvedFollowsAFaceAndNotTheVolume) {
  EXPECT_EQ(sized(Role::communication, 4 * 3 * 300, 4 * 3 * 600), Sized(4 * 3 * 200, ""));
}

TEST_F(Sharding, AnExchangeBufferThatOneRunHasFollowsAFace) {
  const auto of_one = [&](Bytes bytes) {
    return sized(sizer().rule_of_one(conv, Role::communication, false, {bytes, std::nullopt})).first;
  };
  EXPECT_EQ(of_one(4 * 3 * 300), 4 * 3 * 200);
  EXPECT_EQ(of_one(3000), 2000) << "no measure explains it";
}

TEST_F(Sharding, ANewlySplitDimensionOfAVolumeHasTheBuffersAndCopiesOfItsTurn) {
  constexpr planning::Halo padded{.first = 2, .inner = 2, .last = 2};
  geometry.tensors[0].global = {64, 64, 64};
  geometry.tensors[0].halos = {padded, padded, padded};
  grid = {2, 2, 1};
  other_grid = {2, 1, 1};
  const auto turn = sizer().rule_of_group(conv, Role::communication, {3 * 4 * 34 * 64, 3 * 4 * 64 * 64});
  EXPECT_EQ(sized(turn.value_or(planning::Rule{}), {{2, 2, 2}}).first, 3 * 4 * 34 * 34);
  EXPECT_EQ(sized(turn.value_or(planning::Rule{}), {{4, 4, 4}, {0, 0, 1}}).first, 4 * 4 * 18 * 18);
  EXPECT_EQ(sized(Role::activation, 4 * 34 * 32 * 64, 4 * 34 * 64 * 64, {{2, 2, 2}}), Sized(4 * 34 * 34 * 32, ""));
}

TEST_F(Sharding, ScratchThatIsNoCopyOfTheShardIsLessCertain) {
  EXPECT_EQ(sized(Role::workspace, 36 * 300 * 300, 36 * 300 * 600),
            Sized(36 * 150 * 200, "scratch, scaled as the shard"));
}

TEST_F(Sharding, ABlockThatNoMeasureExplainsTakesALineAndIsLessCertain) {
  EXPECT_EQ(sized(Role::activation, MiB + 300 * 300, MiB + 300 * 600), Sized(MiB + 150 * 200, "follows no shard"));
  EXPECT_EQ(sized(Role::other, 4 * 5000, 2 * 5000), Sized(12 * 5000, "follows no shard"));
}

TEST_F(Sharding, AnEqualBlockFollowsAShardThatWasEqualTooUnlessItHoldsWeights) {
  other_grid = {1, 4, 1};
  constexpr Bytes shard = 4 * 300 * 300;
  EXPECT_EQ(sized(Role::activation, shard, shard), Sized(4 * 150 * 200, "equal in the runs, as its shard was"));
  EXPECT_EQ(sized(Role::weight, shard, shard), Sized(shard, ""));
}

TEST_F(Sharding, OfBlocksThatOneRunHasOnlyScratchAndCopiesOfAShardFollowTheGrid) {
  const auto of_one = [&](Role role, Bytes bytes) {
    return sized(sizer().rule_of_one(conv, role, false, {bytes, std::nullopt})).first;
  };
  EXPECT_EQ(of_one(Role::workspace, 9000), 3000);
  EXPECT_EQ(of_one(Role::activation, 9000), 9000);
  EXPECT_EQ(of_one(Role::activation, 4 * 303 * 303), 4 * 156 * 206);
  EXPECT_EQ(of_one(Role::gradient, 4 * 303 * 303), 4 * 303 * 303);
}

TEST_F(Sharding, ExchangeBuffersBetweenTwoRanksAreLessCertainIfNoRunHadSuchARank) {
  geometry.had_inner_rank = false;
  EXPECT_EQ(sized(Role::communication, 7200, 7200).second, "no run had a rank between two others");
  EXPECT_EQ(sized(Role::communication, 7200, 7200, {{1, 1, 2}}).second, "");
  EXPECT_EQ(sized(Role::activation, 4 * 303 * 303, 4 * 303 * 600).second, "");
}

TEST_F(Sharding, AStoredShardIsLessCertainIfItsHaloMayBeWider) {
  geometry.tensors[0].halos[1].may_be_twice = true;
  EXPECT_EQ(sized(Role::activation, 4 * 303 * 303, 4 * 303 * 600).second, "no run had a rank between two others");
  EXPECT_EQ(sized(Role::activation, 4 * 300 * 300, 4 * 300 * 600).second, "");
}

TEST_F(Sharding, ACoarserTensorIsSplitNoFurtherAndIsLessCertain) {
  geometry.tensors[0].most_parts = {1, 600, 2};
  EXPECT_EQ(sized(Role::activation, 4 * 300 * 300, 4 * 300 * 600),
            Sized(4 * 150 * 300, "split more coarsely than the grid"));
}

TEST_F(Sharding, ARanksOwnBoxCountsWhereItWasMeasured) {
  const planning::Rule rule = sizer().rule(conv, Role::activation, {4 * 300 * 300, 4 * 300 * 600});
  const planning::Box own{inner, {1, 100, 70}, {1, 106, 76}, 4};
  EXPECT_EQ(rule.at(features_of(geometry, inner, {{{"conv", "in"}, own}})), 4 * 100 * 70);
}

TEST_F(Sharding, WithATagWeightsFollowItUnlessTheRanksShareThemOut) {
  geometry.values = {2, 1};
  const auto features_at = [&](double value, const planning::Extents& parts) {
    geometry.value = value;
    return features_of(geometry, {parts});
  };
  const RankFigures base{.spaces = {{.layers = {{.name = "(outside)"}, {.name = "conv"}}}}};
  const planning::Sharding sharding(geometry, base, {features_at(2, grid), features_at(1, other_grid)});
  EXPECT_EQ(sharding.rule(conv, Role::weight, {2 * MiB, MiB}).at(features_at(5, {1, 4, 4})), 5 * MiB);
  EXPECT_EQ(sharding.rule(conv, Role::weight, {4 * MiB, 8 * MiB}).at(features_at(5, {1, 4, 4})), MiB);
}

TEST_F(Sharding, OverheadIsThatOfTheNearestRunWithNoMoreRanks) {
  const planning::Rule rule = sizer().overhead({5 * MiB, 9 * MiB});
  for (const auto& [ranks, bytes] : {std::pair(1, 9 * MiB), {2, 9 * MiB}, {3, 9 * MiB}, {4, 5 * MiB}, {60, 5 * MiB}}) {
    EXPECT_EQ(sized(rule, {{1, ranks, 1}}).first, bytes) << ranks;
  }
}

}  // namespace
}  // namespace layermem::test
