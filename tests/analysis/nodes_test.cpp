
#include "analysis/deaths.hpp"
#include "analysis/summary.hpp"
#include "ranks.hpp"

#include <csignal>

namespace layermem::test {
namespace {

using testing::ElementsAre;

/// On a machine of 1,000 MiB, in a job's cgroup of 500 and one of its own of 300.
RankFigures rank_on(int number, const std::string& host, Bytes resident) {
  RankFigures rank = rank_holding(number, {{"conv", Role::activation, resident / 2}});
  rank.host = host;
  SpaceFigures& space = rank.spaces.front();
  space.last_charged_bytes = space.most_charged_bytes = resident;
  space.limits = {
      {LimitKind::machine, 0, 1000 * MiB, 0, 0, 900 * MiB},
      {LimitKind::cgroup, 7, 500 * MiB, 0, resident + 100 * MiB, 240 * MiB},
      {LimitKind::cgroup, static_cast<std::uint32_t>(100 + number), 300 * MiB, resident, resident, 200 * MiB}};
  return rank;
}

TEST(Nodes, SumTheirRanksBesideTheLowestLimitThatAllShare) {
  const auto nodes = analysis::nodes_of(
      merged({rank_on(2, "x", 40 * MiB), rank_on(1, "a", 20 * MiB), rank_on(0, "x", 10 * MiB)}, {.brief = true}));
  ASSERT_EQ(nodes.size(), 2);
  EXPECT_THAT(nodes[0].ranks, ElementsAre(0, 2));
  EXPECT_EQ(std::tuple(nodes[0].host, nodes[0].peak_bytes, nodes[0].most_charged_bytes),
            std::tuple("x", 25 * MiB, 50 * MiB));
  const Limit shared = nodes[0].limit.value_or(Limit{});
  EXPECT_EQ(std::tuple(shared.bytes, shared.most_used_bytes), std::tuple(500 * MiB, 140 * MiB));
  EXPECT_EQ(nodes[1].limit.value_or(Limit{}).bytes, 300 * MiB);
}

TEST(Nodes, TheLeaksOfANodesRanksUseUpTheirSharedLimitTogether) {
  std::vector<RankFigures> ranks{rank_on(0, "x", MiB), rank_on(1, "x", MiB), rank_on(2, "y", MiB)};
  const auto leak = [&](int rank, Bytes rate) {
    ranks[rank].spaces[0].leaks = {{"conv", Role::activation, MiB, rate, 3}};
  };
  const auto only = [&] { return analysis::findings_of(merged(ranks), {}).at(0); };
  leak(1, 2 * MiB);
  leak(2, MiB);
  EXPECT_EQ(std::tuple(only().rank, only().steps_left), std::tuple(1, 200 / 2));
  leak(0, MiB);
  EXPECT_EQ(std::tuple(only().rank, only().steps_left), std::tuple(1, 240 / 3));
  EXPECT_EQ(analysis::findings_of(merged(ranks), {}).size(), 1);
}

TEST(Deaths, AreInOrderOfTimeAndTheOneNearestItsLimitLeads) {
  std::vector<RankFigures> ranks{rank_on(0, "x", MiB), rank_on(1, "x", 290 * MiB), rank_on(2, "x", MiB),
                                 rank_on(3, "x", MiB)};
  for (const auto& [rank, time] : {std::pair(0, 20), std::pair(1, 30), std::pair(3, 10)}) {
    ranks[rank].state = State::died;
    ranks[rank].ending = Ending{.time_ns = time};
  }
  const analysis::Merged all = merged(ranks, {.brief = true});
  std::vector<int> order;
  for (const RankFigures* rank : analysis::deaths_in_order(all)) order.push_back(rank->rank);
  EXPECT_THAT(order, ElementsAre(3, 0, 1));
  EXPECT_EQ(all.focus.value_or(RankFigures{}).rank, 1);
  ranks[1].ending = Ending{.time_ns = 30, .signal = SIGTERM};
  EXPECT_EQ(merged(ranks).focus.value_or(RankFigures{}).rank, 3);
}

}  // namespace
}  // namespace layermem::test
