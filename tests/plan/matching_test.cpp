#include "plan/matching.hpp"

#include "figures.hpp"

namespace layermem::test {
namespace {

using Places = std::vector<std::optional<std::size_t>>;
constexpr std::nullopt_t unpaired = std::nullopt;

/// `other` is from a run at half the base's value.
Places matched_with_half(const std::vector<Bytes>& base, const std::vector<Bytes>& other, double slack = 1) {
  return planning::match(base, other, {.ratio = 0.5, .slack = slack});
}

TEST(Matching, PairsSizesThatAreEqualOrScaledByAWholePower) {
  EXPECT_EQ(matched_with_half({800, 800, 800, 800, 800}, {800, 400, 200, 100, 1600}), (Places{0, 1, 2, 3, 4}));
}

TEST(Matching, PairsWholeTensorsByTheirOwnRatioAndNotByThatOfTheShards) {
  const std::vector<Bytes> base{1600, 800}, other{200, 100};
  EXPECT_EQ(planning::match(base, other, {.ratio = 0.25, .slack = 4, .whole = 0.125}), (Places{0, 1}));
}

TEST(Matching, PairsAnySizeBetweenConstantAndCubicGrowth) {
  EXPECT_EQ(matched_with_half({8000}, {1010}), (Places{0}));
  EXPECT_EQ(matched_with_half({8000}, {7900}), (Places{0}));
  EXPECT_EQ(matched_with_half({8000}, {990}), (Places{unpaired}));
  EXPECT_EQ(matched_with_half({8000}, {8100}), (Places{unpaired}));
}

TEST(Matching, SlackWidensThatRangeAtBothEnds) {
  EXPECT_EQ(matched_with_half({8000}, {800}, 1.25), (Places{0}));
  EXPECT_EQ(matched_with_half({8000}, {10'000}, 1.25), (Places{0}));
  EXPECT_EQ(matched_with_half({8000}, {799}, 1.25), (Places{unpaired}));
  EXPECT_EQ(matched_with_half({8000}, {10'001}, 1.25), (Places{unpaired}));
}

TEST(Matching, LeavesAGapForABlockThatOnlyOneRunHas) {
  EXPECT_EQ(matched_with_half({600, 70'000, 1800}, {300, 900}), (Places{0, unpaired, 1}));
  EXPECT_EQ(matched_with_half({600, 1800}, {300, 70'000, 900}), (Places{0, 2}));
}

TEST(Matching, PrefersALineToASquareAndASquareToAnyOtherSize) {
  EXPECT_EQ(matched_with_half({1000}, {700, 250, 500}), (Places{2}));
  EXPECT_EQ(matched_with_half({1000}, {700, 250}), (Places{1}));
}

TEST(Matching, NeverCrossesTwoPairs) {
  EXPECT_EQ(matched_with_half({1'000'000, 20, 6000}, {10, 3000, 500'000}), (Places{unpaired, 0, 1}));
}

TEST(Matching, AnEmptyGroupPairsNothing) {
  EXPECT_EQ(matched_with_half({8, 16}, {}), (Places{unpaired, unpaired}));
  EXPECT_EQ(matched_with_half({}, {8, 16}), Places{});
}

TEST(Matching, FindsEveryPairOfAGroupThatIsLongerThanItAlignsAtOnce) {
  std::vector<Bytes> base, other;
  Places expected;
  for (Bytes i = 0; i < 700; ++i) {
    if (i % 7 == 0) other.push_back(12);
    if (i % 11 == 0) {
      base.push_back(1024 * MiB);
      expected.emplace_back();
    }
    expected.emplace_back(other.size());
    base.push_back(2 * (1000 + i * 613 % 5000));
    other.push_back(base.back() / 2);
  }
  EXPECT_EQ(matched_with_half(base, other), expected);
}

}  // namespace
}  // namespace layermem::test
