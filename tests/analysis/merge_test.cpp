#include "analysis/merged.hpp"
#include "analysis/summary.hpp"
#include "model/wire.hpp"
#include "ranks.hpp"
#include "render/formats.hpp"

#include <random>

namespace layermem::test {
namespace {

std::vector<Finding> findings_in(const analysis::Merged& all) { return analysis::Summary(all).findings; }

using analysis::Merged;

std::vector<RankFigures> pipeline() {
  std::vector<RankFigures> ranks;
  for (int rank = 0; const Bytes mib : {10, 40, 20, 30}) {
    ranks.push_back(
        rank_holding(rank, {{"shared", Role::weight, rank == 0 ? MiB : 2 * MiB},
                            {"stage" + std::to_string(rank), Role::activation, (mib - (rank == 0 ? 1 : 2)) * MiB}}));
    ++rank;
  }
  return ranks;
}

TEST(Merge, TheWorstRankLeadsAndLayersMergeByName) {
  const Merged all = merged(pipeline());
  const analysis::SpaceAcross& host = all.spaces.at("host");
  EXPECT_EQ(std::tuple(host.worst_rank, host.worst.peak_bytes, host.layers.size()), std::tuple(1, 40 * MiB, 5));
  const analysis::Spread peaks = analysis::spread_of(host.peaks),
                         shared = analysis::spread_of(host.layers.at("shared").max_bytes);
  EXPECT_EQ(std::tuple(peaks.min, peaks.median, peaks.mean, peaks.max),
            std::tuple(10 * MiB, 25 * MiB, 25 * MiB, 40 * MiB));
  EXPECT_EQ(std::tuple(shared.min, shared.median, shared.mean, host.layers.at("shared").rank),
            std::tuple(MiB, 2 * MiB, 7 * MiB / 4, 1));
}

TEST(Merge, UnevenShardsSumToTheGlobalShapeOnceAllAreThere) {
  std::vector<RankFigures> ranks;  // two replicas of a tensor that is split 5 + 3
  for (int rank = 0; rank < 4; ++rank) {
    const std::int64_t rows = rank % 2 == 0 ? 5 : 3;
    ranks.push_back(rank_holding(rank, {{"conv", Role::activation, MiB}}));
    ranks.back().spaces[0].layers[0].tensors = {{.name = "in",
                                                 .global_shape = {2 * rows, 7},
                                                 .local_shape = {rows, 7},
                                                 .shard_counts = {2, 1},
                                                 .shard_index = {rank % 2, 0}}};
  }
  Merged all = wire::decode<Merged>(wire::encode(merged(ranks))), half = merged({ranks[1], ranks[3]});
  analysis::sum_global_shapes(all);
  analysis::sum_global_shapes(half);
  using Shapes = std::vector<std::vector<std::int64_t>>;
  const auto shapes_in = [](const Merged& some) {
    Shapes shapes;
    analysis::for_each_rank(some, [&](const analysis::WholeRank& rank) {
      shapes.push_back(layer_of(rank.figures, "conv").tensors.at(0).global_shape);
    });
    return shapes;
  };
  EXPECT_EQ(shapes_in(all), Shapes(4, {8, 7}));
  EXPECT_THAT(all.spaces.at("host").layers.at("conv").figures.tensors[0].global_shape, testing::ElementsAre(8, 7));
  EXPECT_EQ(shapes_in(half), Shapes(2, {6, 7}));
}

TEST(Merge, AnyOrderAndATripOverTheWireGiveTheSameReport) {
  std::vector<RankFigures> ranks = pipeline();
  const ReportOptions options{.top = 0};
  const Merged in_order = merged(ranks, options);
  std::mt19937 random(1);
  for (int i = 0; i < 10; ++i) {
    std::ranges::shuffle(ranks, random);
    auto left = wire::decode<Merged>(wire::encode(merged({ranks[0], ranks[1]}, options)));
    merge(left, wire::decode<Merged>(wire::encode(merged({ranks[2], ranks[3]}, options))));
    EXPECT_EQ(left.options.top, 0);
    for (const char* format : {"text", "json", "csv", "markdown", "lbann"}) {
      EXPECT_EQ(render::render(left, format), render::render(in_order, format));
    }
  }
}

TEST(Findings, ImbalanceNamesTheRankAndTheLayer) {
  const std::vector<Finding> found = findings_in(merged(pipeline()));
  ASSERT_EQ(found.size(), 1);
  EXPECT_EQ(std::tuple(found[0].kind, found[0].rank, found[0].layer, found[0].bytes),
            std::tuple("imbalance", 1, "stage1", 15 * MiB));
}

TEST(Findings, EachRuleHasItsThreshold) {
  const auto kinds = [](Bytes workspace, Bytes halo, Bytes other_peak) {
    RankFigures rank = rank_holding(0, {{"conv", Role::workspace, workspace}, {"fc", Role::weight, 1100 - workspace}});
    rank.spaces[0].layers[0].tensors.push_back({.name = "in", .bytes = 100, .halo_bytes = halo, .measured = true});
    std::vector<std::string> result;
    for (const Finding& finding : findings_in(merged({rank, rank_holding(1, {{"fc", Role::weight, other_peak}})})))
      result.push_back(finding.kind);
    return result;
  };
  EXPECT_THAT(kinds(109, 19, 902), testing::IsEmpty());
  EXPECT_THAT(kinds(110, 20, 900), testing::ElementsAre("workspace", "imbalance", "halo"));
}

}  // namespace
}  // namespace layermem::test
