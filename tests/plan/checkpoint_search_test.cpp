#include "plan/checkpoint_search.hpp"
#include "ledger/script.hpp"
#include "plan/patterns.hpp"
#include "plan/what_ifs.hpp"

#include <random>

namespace layermem::test {
namespace {

/// Six blocks that share a mask. At random, each keeps its input, its output, and blocks of its own.
ledger::SavedState random_blocks(std::mt19937& random) {
  Script script;
  Address next = 0;
  const auto make = [&] {
    script.alloc(next += a, 1 + static_cast<Bytes>(random() % 1000));
    return next;
  };
  const auto link = [&](journal::Link how, Address address) {
    script.add({address, 0, {script.thread, Kind::link, script.space, static_cast<std::uint8_t>(how)}});
  };
  std::array<std::vector<Address>, 6> saved;
  const Address mask = make();
  Address input = make();
  for (std::size_t block = 0; block < saved.size(); ++block) {
    const auto call = script.enter("net." + std::to_string(block), Phase::forward);
    link(journal::Link::input, input);
    link(journal::Link::input, mask);
    for (std::size_t count = random() % 5; count-- > 0;)
      random() % 3 == 0 ? script.free(make()) : saved[block].push_back(make());
    const Address output = make();
    link(journal::Link::output, output);
    script.exit(call);
    if (const std::size_t keeper = block - random() % 3; keeper <= block && keeper + 1 >= block) {
      saved[keeper].insert(keeper == block ? saved[keeper].begin() : saved[keeper].end(), input);
    } else {
      script.free(input);
    }
    input = output;
  }
  script.free(mask);
  for (std::size_t block = saved.size(); block-- > 0;) {
    const auto call = script.enter("net." + std::to_string(block), Phase::backward);
    for (; !saved[block].empty(); saved[block].pop_back()) {
      link(journal::Link::node, 0);
      script.free(std::exchange(input, make()));
      script.free(saved[block].back());
    }
    script.exit(call);
  }
  script.end_step();
  return script.state();
}

TEST(CheckpointSearch, ItsModelGivesThePeakOfTheReplayForEverySet) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const ledger::SavedState state = random_blocks(random);
    const SpaceFigures& space = state.figures.spaces.front();
    const planning::Blocks blocks = planning::blocks_of(space, std::array{&state.steps.front()});
    planning::Schedule schedule = schedule_of(blocks, blocks.events, space, state.figures);
    schedule.is_python = seed % 2 == 0;
    ASSERT_EQ(peak_of(schedule), space.peak_bytes);
    const planning::Cuts all(schedule);
    std::vector<std::vector<planning::Cut>> cuts;
    for (const LayerId layer : layers_matching(schedule, std::array{std::string("net.*")}))
      cuts.push_back(all.of(layer));
    const planning::PeakModel model(schedule, levels_of(schedule), cuts, 0);
    for (unsigned set = 0; set < 64; ++set) {
      planning::Chosen chosen(6);
      WhatIfs what_ifs;
      for (unsigned block = 0; block < 6; ++block) {
        chosen[block] = (set >> block & 1U) != 0;
        if (chosen[block]) what_ifs.checkpoint.push_back("net." + std::to_string(block));
      }
      ASSERT_EQ(model.peak_with(chosen), peak_of(changed(schedule, what_ifs))) << "seed " << seed << ", set " << set;
    }
  }
}

TEST(Patterns, AStarStaysWithinOnePart) {
  using planning::matches_pattern;
  EXPECT_TRUE(matches_pattern("net.*.*_proj", "net.3.up_proj"));
  EXPECT_FALSE(matches_pattern("net.*", "net.3.up_proj"));
  EXPECT_TRUE(matches_pattern("net.{1, 4-12}", "net.10"));
  EXPECT_FALSE(matches_pattern("net.{1,4-12}", "net.3"));
  EXPECT_TRUE(matches_pattern("*.a[0]", "net.a[0]"));
}

TEST(Patterns, RangesJoinOnlyNumbersThatFollowEachOther) {
  const std::vector<std::string> names{"h.0.mlp", "h.0.attn", "h.1.mlp", "h.3.mlp", "h.04.mlp", "norm"};
  std::vector<std::string> patterns;
  for (const planning::NameRange& range : planning::ranges_of(names)) patterns.push_back(range.pattern());
  EXPECT_THAT(patterns, testing::ElementsAre("h.{0-1}.mlp", "h.0.attn", "h.3.mlp", "h.04.mlp", "norm"));
}

}  // namespace
}  // namespace layermem::test
