#include "ranks.hpp"
#include "render/formats.hpp"

#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <random>

namespace layermem::test {
namespace {

using testing::_, testing::ContainsRegex, testing::ElementsAre, testing::HasSubstr, testing::Not, testing::StartsWith;

std::vector<Holding> random_holdings(unsigned seed, int layers, const std::string& prefix) {
  std::mt19937 random(seed);
  std::vector<Holding> holdings;
  for (int layer = 0; layer < layers; ++layer) {
    for (const Role role : roles) {
      holdings.push_back({prefix + std::to_string(layer), role, static_cast<Bytes>(1 + random() % (1U << seed))});
    }
  }
  return holdings;
}

std::string rendered(const char* format, const analysis::Merged& all) { return render::render(all, format); }

std::vector<std::string> lines_in(const std::string& text) { return absl::StrSplit(text, '\n'); }

/// The first table, with one space between cells and no bars.
std::vector<std::string> first_table(const std::vector<Holding>& holdings, const ReportOptions& options = {}) {
  const std::vector<std::string> parts =
      absl::StrSplit(rendered("text", merged({rank_holding(0, holdings)}, options)), "\n\n");
  std::vector<std::string> rows;
  for (const std::string& line : lines_in(parts.at(1))) {
    if (line.starts_with("Untracked")) break;
    std::vector<std::string> cells = absl::StrSplit(line, ' ', absl::SkipEmpty());
    std::erase_if(cells, [](const std::string& cell) { return cell == "Type" || cell.starts_with("\xe2\x96"); });
    rows.push_back(line.substr(0, line.find_first_not_of(' ')) + absl::StrJoin(cells, " "));
  }
  return rows;
}

/// 24 blocks, of which the 8th has 10 MiB more.
std::vector<Holding> deep_model() {
  std::vector<Holding> holdings{{"lm.base.model.embed", Role::weight, 4 * MiB}};
  for (int block = 0; block < 24; ++block) {
    const std::string name = "lm.base.model.layers." + std::to_string(block);
    holdings.push_back({name + ".mlp.inner.fc", Role::weight, (block == 7 ? 13 : 3) * MiB});
    holdings.push_back({name + ".attention", Role::weight, MiB});
  }
  return holdings;
}

TEST(Text, FamiliesFoldUnderOnePrefixAndChainsCollapse) {
  EXPECT_THAT(first_table(deep_model()),
              ElementsAre("At the peak, MiB, in lm.base.model weights total largest",
                          "layers.* ×24 106.0 106.0 96% 14.0 in layers.7", "  mlp.inner.fc ×24 82.0 82.0 75%",
                          "  attention ×24 24.0 24.0 22%", "embed 4.0 4.0 4%", "total 110.0 110.0"));
}

TEST(Text, WhatAFamilysPartsHoldThemselvesHasARowUnlessItRepeatsTheFamilys) {
  std::vector<Holding> holdings;
  for (const std::string block : {"net.0", "net.1"}) {
    holdings.insert(holdings.end(), {{block, Role::weight, 20 * MiB},
                                     {block + ".attention", Role::weight, 50 * MiB},
                                     {block + ".attention.out", Role::weight, MiB},
                                     {block + ".fc", Role::weight, 9 * MiB}});
  }
  EXPECT_THAT(first_table(holdings),
              ElementsAre(_, StartsWith("net.* ×2 160.0"), StartsWith("  attention (itself) ×2 100.0"),
                          StartsWith("  (itself) ×2 40.0"), StartsWith("  fc ×2 18.0"),
                          StartsWith("  attention.out ×2 2.0"), _));
}

TEST(Text, WithoutFoldingEachLayerHasARowAndTheRestIsSummed) {
  EXPECT_THAT(first_table(deep_model(), {.top = 3, .fold = false}),
              ElementsAre("At the peak, MiB, in lm.base.model weights total", "layers.7.mlp.inner.fc 13.0 13.0 12%",
                          "embed 4.0 4.0 4%", "layers.0.mlp.inner.fc 3.0 3.0 3%", "46 more 90.0 90.0 82%",
                          "total 110.0 110.0"));
}

TEST(Text, TopDepthAndSortApplyToFamilies) {
  EXPECT_THAT(first_table(deep_model(), {.top = 1, .sort = "model"}),
              ElementsAre(_, "embed 4.0 4.0 4%", "48 more 106.0 106.0 96%", _));
  std::vector<Holding> holdings = deep_model();
  holdings.push_back({"lm.base.model.norm", Role::workspace, MiB});
  EXPECT_THAT(first_table(holdings, {.sort = "workspace"}).at(1), StartsWith("norm "));
}

TEST(Text, AFamilysMaximaAreItsLargestMembersAndNeverASum) {
  const std::string text = rendered("text", merged({rank_holding(0, deep_model())}, {.full = true}));
  EXPECT_THAT(text, ContainsRegex("\nlayers.\\*.mlp.inner.fc ×24 +Type +13.0 +13.0  layers.7\n"));
  EXPECT_THAT(text, ContainsRegex("\nlayers.\\*.attention ×24 +Type +1.0 +1.0  all equal\n"));
  EXPECT_THAT(rendered("text", merged({rank_holding(0, deep_model())})), Not(HasSubstr("Most ever held")));
}

TEST(Text, EqualLayersShowEqualFiguresAndSmallOnesAreNotZero) {
  const Bytes odd = MiB + MiB / 7;
  EXPECT_THAT(
      first_table(
          {{"a", Role::weight, odd}, {"b", Role::weight, odd}, {"c", Role::weight, odd}, {"d", Role::weight, 1}}),
      ElementsAre(_, "a 1.1 1.1 33%", "b 1.1 1.1 33%", "c 1.1 1.1 33%", "d <0.1 <0.1 <1%", "total 3.4 3.4"));
}

TEST(Text, ThePeakHasOneSpellingAndTheTableOfAFewGiBHasHundredths) {
  const std::vector<Holding> holdings{{"a", Role::weight, 1280 * MiB}, {"b", Role::weight, 256 * MiB}};
  EXPECT_THAT(rendered("text", merged({rank_holding(0, holdings)})), HasSubstr("Peak 1.5 GiB on"));
  EXPECT_THAT(first_table(holdings),
              ElementsAre("At the peak, GiB weights total", "a 1.3 1.3 83%", "b 0.25 0.25 17%", "total 1.5 1.5"));
}

TEST(Text, AThousandLayersWithLongNamesFitAnyWidth) {
  const std::vector<Holding> holdings = random_holdings(30, 1000, std::string(200, 'n') + ".blocks.");
  for (const int width : {40, 61, 80, 120, 200}) {
    for (const bool fold : {true, false}) {
      const std::vector<std::string> lines =
          lines_in(rendered("text", merged({rank_holding(0, holdings), rank_holding(1, holdings)},
                                           {.fold = fold, .full = true, .width = width})));
      EXPECT_TRUE(width < 120 || lines.size() < 80) << lines.size();
      for (const std::string& line : lines) {
        EXPECT_LE(std::ranges::count_if(line, [](char c) { return (c & 0xc0) != 0x80; }), width) << line;
      }
    }
  }
}

TEST(Text, NamesThatDifferOnlyInTheMiddleStayWholeOnANarrowTerminal) {
  const std::string start(30, 's'), end(30, 'e');
  const std::vector<Holding> holdings{{start + "_query_" + end, Role::weight, MiB},
                                      {start + "_value_" + end, Role::activation, MiB}};
  EXPECT_THAT(first_table(holdings, {.width = 80}),
              ElementsAre(_, holdings[0].layer, testing::EndsWith(" 1.0 · 1.0 50%"), holdings[1].layer,
                          testing::EndsWith(" · 1.0 1.0 50%"), _));
}

TEST(Text, TheLeadSaysTheActivityAndEachOnesPeakWhereThereIsEvaluation) {
  RankFigures rank = rank_holding(0, {{"fc", Role::activation, 8 * MiB}});
  SpaceFigures& space = rank.spaces[0];
  space.peak_at = {3, "fc", Phase::forward, Activity::evaluation};
  space.activities = {{MiB, {1, "", {}, Activity::setup}}, {2 * MiB, {2, "fc", Phase::backward, Activity::training}}};
  EXPECT_THAT(rendered("text", merged({rank})), Not(HasSubstr("by activity")));
  space.activities.push_back({8 * MiB, *space.peak_at});
  EXPECT_THAT(rendered("text", merged({rank})),
              HasSubstr("\nPeak 8.0 MiB on rank 0, step 3, forward of fc, in evaluation\n"
                        "Peaks by activity: training 2.0 MiB in step 2 · evaluation 8.0 MiB in step 3\n"));
}

TEST(Text, WideCharactersKeepColumnsAligned) {
  const std::string text =
      rendered("text", merged({rank_holding(0, {{"卷积", Role::weight, 2 * MiB}, {"conv", Role::weight, 2 * MiB}})}));
  const auto rest_of_row = [&](const std::string& name) {
    return text.substr(text.find("\n" + name) + 1 + name.size(), 30);
  };
  EXPECT_EQ(rest_of_row("卷积"), rest_of_row("conv"));
}

TEST(Formats, NamesStayText) {
  RankFigures rank = rank_holding(0, {{"=A1,\"x\"|<b>\x1b[2J\n\xff", Role::workspace, MiB}});
  rank.tags["\x1b]0;"] = "\xc2\x9b";
  const analysis::Merged all = merged({rank});
  for (const char* format : {"text", "json", "csv", "markdown", "notebook", "lbann"}) {
    EXPECT_EQ(render::render(all, format).find_first_of("\x1b\xff\x9b"), std::string::npos) << format;
  }
  EXPECT_THAT(rendered("csv", all), HasSubstr(R"(0,host,"'=A1,""x""|<b>\x1b[2J\x0a\xff",Type,)"));
  EXPECT_THAT(rendered("markdown", all), HasSubstr(R"(| =A1,"x"\|&lt;b\>)"));
  EXPECT_THAT(rendered("markdown", all), Not(HasSubstr("<")));
  EXPECT_THAT(rendered("notebook", all), HasSubstr(R"(>=A1,&quot;x&quot;|&lt;b&gt;\x1b[2J\x0a\xff</td>)"));
}

TEST(Text, WhatNothingWatchedIsNotShownAsZero) {
  RankFigures rank = rank_holding(0, {});
  rank.spaces[0].sources.clear();
  EXPECT_THAT(rendered("text", merged({rank})), HasSubstr("Peak n/a: no source watched"));
}

TEST(Text, MallocIsAdvisedOnlyForTheHost) {
  RankFigures rank = rank_holding(0, {});
  rank.spaces[0].sources.clear();
  EXPECT_THAT(rendered("text", merged({rank})), HasSubstr("--malloc"));
  rank.spaces[0].name = "cuda:0";
  rank.spaces[0].pools.emplace();
  EXPECT_THAT(rendered("text", merged({rank})), HasSubstr("this memory. Report allocations through the API."));
}

}  // namespace
}  // namespace layermem::test
