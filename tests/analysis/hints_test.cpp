#include "analysis/summary.hpp"
#include "ranks.hpp"

namespace layermem::test {
namespace {

using testing::ElementsAre, testing::HasSubstr;

std::vector<analysis::Hint> hints_for(const std::vector<Holding>& holdings, const std::vector<Finding>& findings = {}) {
  return analysis::hints_on(rank_holding(0, holdings).spaces.at(0), findings);
}

std::vector<std::string> labels_of(const std::vector<analysis::Hint>& hints) {
  std::vector<std::string> labels(hints.size());
  std::ranges::transform(hints, labels.begin(), &analysis::Hint::label);
  return labels;
}

std::string hint_on_activations(const Held& by_layer) {
  std::vector<Holding> holdings;
  for (const auto& [layer, bytes] : by_layer) holdings.push_back({layer, Role::activation, bytes});
  return hints_for(holdings).at(0).message;
}

TEST(Hints, GivesARolesShareItsPlaceAndItsRemedy) {
  const auto hints = hints_for({{"conv", Role::workspace, 3 * MiB}, {"fc", Role::optimizer_state, MiB}});
  ASSERT_EQ(hints.size(), 2);
  EXPECT_EQ(hints[0].role, Role::workspace);
  EXPECT_EQ(
      hints[0].message,
      "75% of the peak, with 3.0 MiB in conv. Cap the library's workspace, or choose an algorithm that needs less.");
  EXPECT_EQ(hints[1].role, Role::optimizer_state);
  EXPECT_EQ(hints[1].message,
            "25% of the peak, with 1.0 MiB in fc. Shard it over the ranks, or use an optimizer with less state.");
}

TEST(Hints, DoesNotSayToCheckpointWhatNoLayerMakes) {
  EXPECT_THAT(hint_on_activations({{"(outside)", 90}, {"fc", 10}}), HasSubstr("No layer makes that"));
  EXPECT_THAT(hint_on_activations({{"(outside)", 10}, {"fc", 90}}), HasSubstr("Checkpoint"));
}

TEST(Hints, IsOnTheThreeLargestRolesOrOnTwoBesideAFinding) {
  const std::vector<Holding> holdings{
      {"fc", Role::weight, 20}, {"fc", Role::gradient, 24}, {"fc", Role::activation, 30}, {"fc", Role::workspace, 26}};
  EXPECT_THAT(labels_of(hints_for(holdings)), ElementsAre("activations", "workspace", "grads"));
  EXPECT_THAT(labels_of(hints_for(holdings, {{.kind = "halo"}})), ElementsAre("activations", "workspace"));
}

TEST(Hints, LeavesOutARoleWithUnder15PercentOfThePeak) {
  EXPECT_THAT(labels_of(hints_for({{"fc", Role::weight, 850}, {"fc", Role::gradient, 150}})),
              ElementsAre("weights", "grads"));
  EXPECT_THAT(labels_of(hints_for({{"fc", Role::weight, 851}, {"fc", Role::gradient, 149}})), ElementsAre("weights"));
}

TEST(Hints, IsGivenOnTheLargestRoleHoweverSmallItsShare) {
  std::vector<Holding> holdings;
  holdings.reserve(roles.size());
  for (const Role role : roles) holdings.push_back({"fc", role, role == Role::communication ? 11 : 10});
  EXPECT_THAT(labels_of(hints_for(holdings)), ElementsAre("comm"));
}

TEST(Hints, IsNotGivenOnAnEmptySpace) { EXPECT_TRUE(hints_for({}).empty()); }

TEST(Hints, OnALeakReplacesAllOther) {
  const auto hints = hints_for({{"fc", Role::weight, MiB}}, {{.kind = "halo"}, {.kind = "leak"}});
  ASSERT_THAT(labels_of(hints), ElementsAre("leak"));
  EXPECT_EQ(hints[0].role, std::nullopt);
}

TEST(Hints, NamesTheDeepestSubtreeThatHolds70Percent) {
  EXPECT_THAT(hint_on_activations({{"net.a.x", 70}, {"net.b", 30}}), HasSubstr("with 70 B in net.a.x. "));
}

TEST(Hints, NamesTheTwoLargestSubtreesWhereNoneHoldsThatMuch) {
  EXPECT_THAT(hint_on_activations({{"net.a", 11}, {"net.b.x", 40}, {"net.b.y", 29}, {"net.c", 20}}),
              HasSubstr("with 69 B in net.b and 20 B in net.c. "));
}

TEST(Hints, NamesTheParentOfManySmallLayers) {
  Held by_layer;
  for (const char* block : {"0", "1", "2", "3"}) by_layer[std::string("net.blocks.") + block] = 20;
  EXPECT_THAT(hint_on_activations(by_layer), HasSubstr("with 20 B in net.blocks.0 and 20 B in net.blocks.1. "));
  by_layer["net.blocks.4"] = 20;
  EXPECT_THAT(hint_on_activations(by_layer), HasSubstr("with 100 B in net.blocks. "));
}

}  // namespace
}  // namespace layermem::test
