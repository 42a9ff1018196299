#include "analysis/summary_reader.hpp"

#include "analysis/load.hpp"
#include "profile/live_file.hpp"
#include "profile/sections.hpp"
#include "ranks.hpp"
#include "recording.hpp"

#include <random>

namespace layermem::test {
namespace {

using SummaryReading = WithDirectory;

RankFigures random_rank(int number, std::mt19937& random) {
  std::vector<Holding> holdings;
  for (int layer = 0; layer < 6; ++layer) {
    const auto bytes = static_cast<Bytes>(random() % 20);
    if (random() % 8 != 0) holdings.push_back({"layer" + std::to_string(layer), Role::activation, bytes});
  }
  if (random() % 10 == 0) holdings.push_back({"only on " + std::to_string(number), Role::weight, 1});
  RankFigures rank = rank_holding(number, holdings);
  for (LayerFigures& layer : rank.spaces[0].layers) {
    const std::int64_t rows = random() % 50 == 0 ? 9 : 4 + number % 2;
    if (layer.name == "layer1")
      layer.tensors = {{"in",
                        Role::activation,
                        "float32",
                        0,
                        0,
                        {1, 7},
                        {rows, 7},
                        {rows, 7},
                        false,
                        true,
                        "",
                        0,
                        {3, 1},
                        {number % 3, 0}}};
    if (layer.name == "layer2") layer.phases[Phase::forward].calls = 1;
  }
  rank.spaces[0].series = {{1, 1, 5, 5}};
  if (random() % 2 == 0) {
    rank.spaces.push_back(rank.spaces[0]);
    rank.spaces[1].name = "cuda:" + std::to_string(number % 2);
  }
  if (random() % 30 == 0) rank.state = State::died;
  return rank;
}

TEST_F(SummaryReading, GivesWhatReadingEveryRankInFullDoes) {
  constexpr int ranks = 60;
  const auto path_of = [&](int rank) { return directory + "/" + std::to_string(rank) + ".lmem"; };
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    for (int rank = 0; rank < ranks; ++rank) {
      profile::replace_file(path_of(rank), {.identity = {rank, ranks, profile::Origin::participant}},
                            profile::encode_sections({random_rank(rank, random)}));
    }
    // A depth that rolls nothing up has every rank read in full.
    const std::string space = seed % 4 == 0 ? "cuda" : "";
    analysis::Merged full = analysis::load(directory, {.space = space, .depth = 9, .brief = true, .pictures = false});
    full.options.depth = 0;
    EXPECT_EQ(wire::encode(analysis::load(directory, full.options)), wire::encode(full)) << seed;

    analysis::SummaryReader reader;
    int outlined = 0;
    for (int rank = 0; rank < ranks; ++rank) outlined += reader.try_merge(full, path_of(rank)) ? 1 : 0;
    EXPECT_GT(outlined, 0) << seed;
  }
}

TEST_F(SummaryReading, DecodesNoLayerThatCannotChangeTheReport) {
  for (const int number : {0, 1}) {
    RankFigures rank = rank_holding(number, {{"fc", Role::weight, 100 - number}});
    // Only a reader that decodes this layer can find its damage, and it then leaves the rank out.
    if (number == 1) rank.spaces[0].layers[0].live[Role::weight] = -1;
    profile::replace_file(directory + "/" + std::to_string(number) + ".lmem",
                          {.identity = {number, 2, profile::Origin::participant}}, profile::encode_sections({rank}));
  }
  const analysis::Merged brief = analysis::load(directory, {.brief = true, .pictures = false});
  EXPECT_THAT(brief.missing_ranks, testing::IsEmpty());
  EXPECT_THAT(brief.spaces.at("host").layers.at("fc").max_bytes, testing::ElementsAre(100, 99));
  EXPECT_THAT(analysis::load(directory, {.pictures = false}).missing_ranks, testing::ElementsAre(1));
}

}  // namespace
}  // namespace layermem::test
