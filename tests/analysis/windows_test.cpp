#include "analysis/windows.hpp"

#include <gmock/gmock.h>

namespace layermem::analysis {
namespace {

/// A rank that ran for `seconds`, with these metrics and their values.
RankFigures rank_with(int number, const std::string& host, double seconds,
                      const std::vector<std::pair<MetricFigures, double>>& values) {
  RankFigures rank{.rank = number, .host = host};
  Windows& run = rank.windows.emplace_back(WindowFigures{"run", {1, 1, 0, seconds, seconds}}).all;
  for (const auto& [metric, value] : values) {
    rank.metrics.push_back(metric);
    run.statistics.push_back({1, value, value, seconds});
  }
  return rank;
}

MetricFigures meter(const std::string& kind, const std::string& id) {
  return {.name = "energy." + kind, .unit = "J", .kind = MetricKind::counter, .device = id, .device_id = id};
}

const MetricFigures tokens{"tokens", "tokens", MetricKind::counter};

TEST(Energy, ADeviceThatRanksShareCountsOnceFromTheRankThatSawMostOfIt) {
  const MetricFigures package = meter("cpu", "package-0");
  const std::vector ranks{rank_with(0, "a", 9, {{package, 90}, {meter("gpu", "GPU-0"), 900}, {tokens, 10}}),
                          rank_with(1, "a", 10, {{package, 100}, {meter("gpu", "GPU-1"), 2000}, {tokens, 10}}),
                          rank_with(2, "b", 10, {{package, 30}, {tokens, 10}})};
  const model::WindowEnergy run = model::energy_of(ranks).at(0);
  EXPECT_EQ(std::tuple(run.total.devices, run.total.joules, run.total.watts), std::tuple(4, 3030, 10 + 100 + 200 + 3));
  EXPECT_EQ(run.joules_per_token, 101);
  EXPECT_EQ(run.joules_per_sample, std::nullopt);
}

TEST(Energy, ACounterThatNeverMovedIsUnknown) {
  const std::vector ranks{rank_with(0, "a", 1, {{meter("gpu", "GPU-0"), 0}, {tokens, 10}})};
  EXPECT_FALSE(model::energy_of(ranks).at(0).total.is_known());
  EXPECT_EQ(model::energy_of(ranks).at(0).joules_per_token, std::nullopt);
}

TEST(WindowsAcross, TheWorstRankStandsBesideTheMeanWhicheverGpuItHas) {
  std::vector<RankFigures> ranks;
  for (int number = 0; const double bytes : {10, 40, 30, 0}) {
    const MetricFigures active{"max_active", "bytes", MetricKind::peak, "", "cuda:" + std::to_string(number)};
    ranks.push_back(rank_with(number, "a", 1 + number, {{active, bytes}}));
    ++number;
  }
  ranks.push_back(rank_with(4, "a", 5, {}));
  const WindowAcross run = windows_across(ranks).at(0);
  const MeanAndWorst active = run.metrics.at(0).typical;
  EXPECT_EQ(std::tuple(run.seconds.mean, run.seconds.worst, run.seconds.worst_rank), std::tuple(3, 5, 4));
  EXPECT_EQ(std::tuple(run.metrics.size(), active.count, active.worst, active.worst_rank), std::tuple(1, 4, 40, 1));
  EXPECT_DOUBLE_EQ(active.mean, 20);
}

}  // namespace
}  // namespace layermem::analysis
