#include "analysis/blocks.hpp"
#include "analysis/line_diff.hpp"
#include "analysis/summary.hpp"
#include "ranks.hpp"

namespace layermem::test {
namespace {

using testing::ElementsAre, testing::IsEmpty;

BlockFigures made_at(const std::string& file, std::uint32_t line, Bytes bytes, const std::string& operator_name = "") {
  return {.role = Role::other, .bytes = bytes, .count = 1, .made = {Site{file, line, "main"}, {}, operator_name}};
}

std::vector<std::string> names_of_sites(const std::vector<Site>& sites) {
  analysis::SiteNames names;
  for (const Site& site : sites) names.add({site});
  std::vector<std::string> all(sites.size());
  std::ranges::transform(sites, all.begin(), [&](const Site& site) { return names.of(Provenance{site}); });
  return all;
}

TEST(SiteNames, APathKeepsWhatTellsItFromItsNamesakes) {
  EXPECT_THAT(names_of_sites({{"/x/a/nn/model.py", 1},
                              {"/x/b/nn/model.py", 1},
                              {"model.py", 2},
                              {"/x/train.py", 3},
                              {"/x/peft/__init__.py", 4}}),
              ElementsAre("a/nn/model.py:1", "b/nn/model.py:1", "model.py:2", "train.py:3", "peft/__init__.py:4"));
}

TEST(SiteNames, ANativeFunctionKeepsItsParametersOnlyBesideAnOverload) {
  EXPECT_THAT(names_of_sites({{"/lib/a.so", 0, "v<int>::grow(long) const"},
                              {"/lib/a.so", 0, "f(int)"},
                              {"/lib/a.so", 0, "f(long)"},
                              {"/lib/b.so"}}),
              ElementsAre("v::grow in a.so", "f(int) in a.so", "f(long) in a.so", "b.so"));
}

TEST(SiteNames, TheOwnSiteIsSaidOnlyIfItIsAnother) {
  const Site library{"/lib/loss.py", 36}, own{"/home/train.py", 19};
  EXPECT_EQ(analysis::describe(Provenance{library, own, "aten::cat"}), "by cat at loss.py:36, from train.py:19");
  EXPECT_EQ(analysis::describe(Provenance{own, own}), "at train.py:19");
}

/// The earlier line, the later line and the change.
std::vector<std::tuple<int, int, Bytes>> changes_of(const std::vector<BlockFigures>& before,
                                                    const std::vector<BlockFigures>& after) {
  const auto line = [](const std::optional<Provenance>& made) { return made && made->site ? made->site->line : 0; };
  std::vector<std::tuple<int, int, Bytes>> changes;
  std::set<std::string> libraries;
  for (const analysis::LineDiff& each : analysis::line_diffs({{}, before}, {{}, after}, libraries))
    changes.emplace_back(line(each.made.before), line(each.made.after), each.change());
  return changes;
}

TEST(LineDiff, FilesInAnotherCheckoutArePairedByTheEndsOfTheirPaths) {
  EXPECT_THAT(changes_of({made_at("/old/a/m.py", 1, 10), made_at("/old/b/m.py", 1, 20)},
                         {made_at("/new/b/m.py", 1, 20), made_at("/new/a/m.py", 1, 15)}),
              ElementsAre(std::tuple(1, 1, 5)));
}

TEST(LineDiff, LinesThatAnEditMovedAreFollowed) {
  EXPECT_THAT(
      changes_of({made_at("m.py", 10, 8), made_at("m.py", 11, 8)}, {made_at("m.py", 11, 8), made_at("m.py", 12, 16)}),
      ElementsAre(std::tuple(11, 12, 8)));
  EXPECT_THAT(changes_of({made_at("m.py", 10, 8, "mm"), made_at("m.py", 11, 4, "mm")},
                         {made_at("m.py", 10, 8, "mm"), made_at("m.py", 11, 16, "mm"), made_at("m.py", 12, 4, "mm")}),
              ElementsAre(std::tuple(0, 11, 16)));
  EXPECT_THAT(changes_of({made_at("m.py", 10, 8)}, {made_at("m.py", 50, 8)}), IsEmpty());
}

TEST(LineDiff, LinesWithNothingInCommonAreNotPaired) {
  EXPECT_THAT(changes_of({made_at("m.py", 10, 3)}, {made_at("m.py", 20, 5)}),
              ElementsAre(std::tuple(0, 20, 5), std::tuple(10, 0, -3)));
  EXPECT_THAT(changes_of({made_at("m.py", 10, 3, "mm")}, {made_at("m.py", 20, 5, "cat")}), testing::SizeIs(2));
}

TEST(Blocks, OnlyTheRanksThatAreShownKeepTheirLists) {
  std::vector<RankFigures> ranks;
  for (const int line : {1, 3, 2}) {
    RankFigures& rank = ranks.emplace_back(rank_holding(static_cast<int>(ranks.size()), {{"fc", Role::other, 100}}));
    const BlockLists lists{{}, {made_at("m.py", line, 100)}};
    rank.spaces[0].leaks = {{"fc", Role::other, 100, line, 1, lists}};
    rank.failures = {{.space = "host", .recovered = true, .blocks = lists}};
  }
  const analysis::Merged all = merged(ranks, {.brief = true});
  for (const analysis::Standing& standing : all.standings) EXPECT_FALSE(standing.leaks.at(0).blocks);
  for (const RankFigures& rank : all.ranks) EXPECT_FALSE(rank.failures.at(0).blocks);
  EXPECT_EQ(all.leaks.size(), 1);
  const Finding leak = analysis::Summary(all).findings.at(0);
  EXPECT_EQ(std::pair(leak.rank, leak.site.value_or(Site()).line), std::pair(1, 3U));
}

}  // namespace
}  // namespace layermem::test
