#include "analysis/families.hpp"

#include <gmock/gmock.h>

namespace layermem::test {
namespace {

using testing::Each, testing::ElementsAre;

std::vector<std::string> family_names(const std::vector<analysis::Families::Layer>& layers) {
  const analysis::Families families(layers);
  std::vector<std::string> names;
  names.reserve(layers.size());
  for (const auto& [name, type] : layers) names.push_back(families.of(std::string(name)));
  return names;
}

TEST(Families, OnlyTheNumbersThatDifferBecomeStars) {
  EXPECT_THAT(family_names({{"gpt2.h.9.conv3x3_1", ""}, {"gpt2.h.9.conv3x3_2", ""}, {"gpt2.h.10.conv3x3_3", ""}}),
              Each("gpt2.h.*.conv3x3_*"));
}

TEST(Families, LayersOfDifferentTypesStayApart) {
  EXPECT_THAT(family_names({{"0", "Linear"}, {"1", "ReLU"}, {"2", "Linear"}, {"3", "Tanh"}, {"4", "Linear"}}),
              ElementsAre("{0,2,4}", "1", "{0,2,4}", "3", "{0,2,4}"));
}

TEST(Families, AMemberThatIsKnownOnlyByItsChildrenBelongsToo) {
  EXPECT_THAT(family_names({{"h.0", "Block"}, {"h.0.fc", "Linear"}, {"h.1.fc", "Linear"}}),
              ElementsAre("h.*", "h.*.fc", "h.*.fc"));
}

TEST(Families, TwoLayersWithNoChildrenKeepTheirRows) {
  EXPECT_THAT(family_names({{"h.0.fc1", ""}, {"h.0.fc2", ""}, {"h.1.fc1", ""}}),
              ElementsAre("h.*.fc1", "h.*.fc2", "h.*.fc1"));
}

TEST(Families, StrayDotsAndParenthesesAreKept) {
  EXPECT_THAT(family_names({{".", ""}, {"a.", ""}, {"a..b", ""}, {".a", ""}, {"(a.1)", ""}}),
              ElementsAre(".", "a.", "a..b", ".a", "(a.1)"));
}

TEST(Families, AMemberIsNamedByWhatDiffers) {
  EXPECT_EQ(analysis::member_label("net.blocks.3.fc", "net.blocks.*.fc"), "blocks.3");
  EXPECT_EQ(analysis::member_label("net.layer2.0.fc", "net.layer*.*.fc"), "layer2.0");
}

TEST(Families, ASharedPrefixLeavesNoBareNumber) {
  const auto prefix = [](const std::vector<std::string>& names) { return analysis::shared_prefix(names); };
  EXPECT_EQ(prefix({"net.h.0", "net.h.1", "(outside)"}), "net");
  EXPECT_EQ(prefix({"net.h.fc", "net.h"}), "net.h");
  EXPECT_EQ(prefix({"net.h.*.a", "net.h.*.b"}), "net");
  EXPECT_EQ(prefix({"net.a", "network.a"}), "");
}

}  // namespace
}  // namespace layermem::test
