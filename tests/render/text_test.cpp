#include "ranks.hpp"
#include "render/formats.hpp"
#include "render/text/tables.hpp"

#include <absl/strings/str_split.h>

#include <cmath>
#include <random>

namespace layermem::test {
namespace {

using testing::HasSubstr;
using testing::Not;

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

long tenths_in(const std::string& cell) { return cell == render::nothing ? 0 : std::lround(std::stod(cell) * 10); }

TEST(Text, ThePrintedPeakTableAddsUpAndEachCellIsWithinATenth) {
  for (unsigned seed = 16; seed < 24; ++seed) {
    const analysis::Merged all = merged({rank_holding(0, random_holdings(seed, 40, "layer"))});
    const analysis::SpaceAcross& host = all.spaces.at("host");
    const render::Table table = render::peak_table(host, all.options);
    constexpr std::size_t first = 2, last = first + roles.size();
    std::array<long, last + 1> sums{};
    for (const render::Row& row : table.rows) {
      long across = 0;
      for (std::size_t column = first; column <= last; ++column) {
        across += (column == last ? -1 : 1) * tenths_in(row[column]);
        sums.at(column) += (&row == &table.rows.back() ? -1 : 1) * tenths_in(row[column]);
        if (column == last || !host.layers.contains(row[0])) continue;
        EXPECT_NEAR(std::stod(row[column]),
                    static_cast<double>(host.layers.at(row[0]).figures.at_peak[roles.at(column - first)]) / MiB, 0.1);
      }
      EXPECT_EQ(across, 0);
    }
    EXPECT_THAT(sums, testing::Each(0));
    EXPECT_NEAR(std::stod(table.rows.back()[last]), static_cast<double>(host.worst.peak_bytes) / MiB, 0.05);
  }
}

TEST(Text, AThousandLayersWithLongNamesFitOnAFewScreensOf120Columns) {
  const std::vector<Holding> holdings = random_holdings(30, 1000, std::string(200, 'n') + ".blocks.");
  const std::vector<std::string> lines =
      absl::StrSplit(rendered("text", merged({rank_holding(0, holdings), rank_holding(1, holdings)})), '\n');
  EXPECT_LT(lines.size(), 70);
  for (const std::string& line : lines) {
    EXPECT_LE(std::ranges::count_if(line, [](char c) { return (c & 0xc0) != 0x80; }), 120) << line;
  }
}

TEST(Text, TheRestOfADeepModelIsSummedByFamily) {
  std::vector<Holding> holdings;
  for (int block = 0; block < 500; ++block) {
    holdings.push_back({"h." + std::to_string(block) + ".fc1", Role::weight, 3 * MiB});
    holdings.push_back({"h." + std::to_string(block) + ".fc2", Role::weight, MiB});
  }
  const std::string text = rendered("text", merged({rank_holding(0, holdings)}));
  EXPECT_THAT(text, testing::ContainsRegex("488 more h\\.\\*\\.fc1 +Type +1464\\.0"));
  EXPECT_THAT(text, testing::ContainsRegex("500 more h\\.\\*\\.fc2 +Type +500\\.0"));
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
