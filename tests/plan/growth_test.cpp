#include "plan/growth.hpp"

#include "figures.hpp"

#include <functional>

namespace layermem::test {
namespace {

using planning::Growth;
using SizeAt = std::function<Bytes(Bytes)>;

/// A size, and why it is less certain.
using Grown = std::pair<Bytes, std::string>;

Grown grown(const Growth& growth, const planning::Rule& rule, double value) {
  return {rule.at(growth.features(value)), rule.doubt == nullptr ? "" : rule.doubt};
}

Grown grown(const std::vector<double>& values, const planning::Sizes& sizes, double value) {
  const Growth growth(values);
  return grown(growth, growth.curve(sizes), value);
}

Grown grown_to_256(const std::vector<double>& values, const SizeAt& size_at) {
  planning::Sizes sizes;
  for (const double value : values) sizes.emplace_back(size_at(static_cast<Bytes>(value)));
  return grown(values, sizes, 256);
}

void expect_followed(const std::vector<double>& values, const SizeAt& size_at, const std::string& doubt = "") {
  EXPECT_EQ(grown_to_256(values, size_at), Grown(size_at(256), doubt));
}

TEST(GrowthByTag, EqualSizesAreFixed) {
  EXPECT_EQ(grown({8, 4}, {4096, 4096}, 1000), Grown(4096, ""));
  EXPECT_TRUE(Growth({8, 4}).curve({4096, 4096}).is_fixed());
  EXPECT_FALSE(Growth({8, 4}).curve({4096, 2048}).is_fixed());
}

TEST(GrowthByTag, TwoRunsGiveALine) {
  expect_followed({8, 4}, [](Bytes n) { return 300 * n; });
  expect_followed({8, 4}, [](Bytes n) { return 300 * n + 64; });
  expect_followed({4, 8}, [](Bytes n) { return 300 * n + 64; });
  expect_followed({64, 32}, [](Bytes n) { return 50'000 * (n - 1); });
}

TEST(GrowthByTag, ASizeThatIsSharedOutFollowsTheInverse) {
  expect_followed({4, 2}, [](Bytes n) { return 3 * MiB / n; });
}

TEST(GrowthByTag, ThreeRunsGiveASquareOrACubeWithOneOtherTerm) {
  expect_followed({64, 48, 32}, [](Bytes n) { return 40 * n * n; });
  expect_followed({64, 48, 32}, [](Bytes n) { return 40 * n * n + 7000 * n; });
  expect_followed({32, 24, 16}, [](Bytes n) { return 4 * n * n * n + 128; });
}

TEST(GrowthByTag, ThreeRunsGiveThePowerOfAnExtentWithAHaloOrWithoutPadding) {
  expect_followed({24, 16, 8}, [](Bytes n) { return 4 * (n + 2) * (n + 2); });
  expect_followed({32, 16, 8}, [](Bytes n) { return 4 * (n - 2) * (n - 2) * (n - 2); });
}

TEST(GrowthByTag, ACurveIsCertainOnlyIfARunIsLeftToCheckIt) {
  const SizeAt size_at = [](Bytes n) { return 40 * n * n + 7000 * n + 512; };
  expect_followed({64, 48, 32}, size_at, "a curve that no run checks: add one");
  expect_followed({64, 48, 32, 16}, size_at);
}

TEST(GrowthByTag, TwoRunsThatAreSteeperThanALineAskForAThird) {
  const std::string doubt = "steeper than a line: add a third run";
  expect_followed({64, 32}, [](Bytes n) { return 40 * n * n; }, doubt);
  expect_followed({64, 32}, [](Bytes n) { return 4 * n * n * n; }, doubt);
  EXPECT_EQ(grown({8, 4}, {30'000, 10'000}, 16), Grown(30'000 + 8 * 5000, doubt));
}

TEST(GrowthByTag, TwoRunsGiveASquareOrACubeWithALittleMore) {
  const std::string doubt = "steeper than a line: add a third run";
  expect_followed({32, 16}, [](Bytes n) { return 8192 * (n * n * n / 32 + 1); }, doubt);
  expect_followed({32, 16}, [](Bytes n) { return 400 * (n * n + 1); }, doubt);
}

TEST(GrowthByTag, SizesThatAreRoundedTo512BytesFollowTheLineThroughTheLargestTwo) {
  // 30,000 bytes for each unit.
  EXPECT_EQ(grown({7, 5, 3}, {411 * 512, 293 * 512, 176 * 512}, 107), Grown((411 + 50 * 118) * 512, ""));
}

TEST(GrowthByTag, SizesOnNoCurveTakeTheLineThroughTheLargestTwo) {
  EXPECT_EQ(grown({3, 2, 1}, {100'000, 90'000, 10'000}, 5), Grown(120'000, "follows no curve"));
}

TEST(GrowthByTag, ASizeThatFellStaysAsItWas) {
  EXPECT_EQ(grown({8, 4}, {700, 1000}, 64), Grown(700, "follows no curve"));
}

TEST(GrowthByTag, ARunThatLacksTheBlockIsLeftOut) {
  EXPECT_EQ(grown({8, 6, 4}, {864, std::nullopt, 464}, 64), Grown(6464, ""));
}

TEST(GrowthByTag, ASizeIsNeverNegativeOrTooLargeToSum) {
  EXPECT_EQ(grown({64, 32}, {6200, 3000}, 1).first, 0);
  EXPECT_EQ(grown({8, 4}, {800, 400}, 1e30).first, planning::most_predicted);
}

TEST(GrowthByTag, OfBlocksThatOneRunHasOnlyScratchAndPassingTensorsGrow) {
  const Growth growth({8, 4});
  const auto at_64 = [&](Role role, bool stays, Bytes bytes) {
    return growth.rule_of_one(0, role, stays, {bytes, std::nullopt}).at(growth.features(64));
  };
  EXPECT_EQ(at_64(Role::workspace, false, 1001), 8008);
  EXPECT_EQ(at_64(Role::activation, false, 3200), 25'600);
  EXPECT_EQ(at_64(Role::activation, false, 3208), 3208) << "no whole number of floats for each sample";
  EXPECT_EQ(at_64(Role::activation, true, 3200), 3200);
  EXPECT_EQ(at_64(Role::optimizer_state, false, 3200), 3200);
}

TEST(GrowthByTag, OverheadRisesOnOnlyIfItRoseByOverOneMiBAndOnePercent) {
  const Growth growth({8, 4});
  const auto at_16 = [&](Bytes at_8, Bytes at_4) { return growth.overhead({at_8, at_4}).at(growth.features(16)); };
  EXPECT_EQ(at_16(11 * MiB, 10 * MiB), 11 * MiB);
  EXPECT_EQ(at_16(11 * MiB + 1, 10 * MiB), 13 * MiB + 3);
  EXPECT_EQ(at_16(1000 * MiB, 990 * MiB), 1000 * MiB);
  EXPECT_EQ(at_16(1000 * MiB, 989 * MiB), 1022 * MiB);
  EXPECT_EQ(at_16(10 * MiB, 50 * MiB), 50 * MiB);
}

TEST(GrowthByTag, OnlyAThirdRunLetsBlocksMatchThatAreSteeperThanACube) {
  EXPECT_DOUBLE_EQ(Growth({8, 4}).likeness(1).ratio, 0.5);
  EXPECT_DOUBLE_EQ(Growth({8, 4}).likeness(1).slack, 1.1);
  EXPECT_DOUBLE_EQ(Growth({8, 4, 2}).likeness(2).ratio, 0.25);
  EXPECT_DOUBLE_EQ(Growth({8, 4, 2}).likeness(2).slack, 4.4);
}

}  // namespace
}  // namespace layermem::test
