#include "ledger/random_script.hpp"

#include <random>

namespace layermem::test {
namespace {

using ByLine = std::map<std::uint32_t, Bytes>;

void expect_lists_agree(const SpaceFigures& space) {
  expect_blocks_agree(space, given(space.blocks_at_peak), &LayerFigures::at_peak);
  expect_blocks_agree(space, given(space.blocks_live), &LayerFigures::live);
}

ByLine bytes_by_line(const BlockLists& lists) {
  ByLine lines;
  for (const BlockFigures& entry : lists.blocks) lines[given(entry.made.site).line] += entry.bytes;
  return lines;
}

/// For a program with one source.
ByLine lines_at_peak(const Program& program) {
  std::map<std::uint64_t, ByLine::value_type> live;
  ByLine at_peak;
  Bytes peak = 0;
  for (std::uint32_t line = 1; line <= program.size(); ++line) {
    const Action& action = program[line - 1];
    if (action.kind == Action::free) live.erase(action.address);
    if (action.kind != Action::alloc || action.bytes == 0) continue;
    live.try_emplace(action.address, line, action.bytes);
    Bytes sum = 0;
    for (const auto& [address, block] : live) sum += block.second;
    if (sum <= peak) continue;
    peak = sum;
    at_peak.clear();
    for (const auto& [address, block] : live) at_peak.insert(block);
  }
  return at_peak;
}

class RandomPrograms : public testing::TestWithParam<bool> {};

TEST_P(RandomPrograms, GiveTheNaiveModelsFigures) {
  for (unsigned seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program(seed, {.cuts = GetParam()});
    const RankFigures figures = script_of(program, seed % 2 == 0).figures();
    expect_same_figures(figures, naive_figures(program));
    expect_lists_agree(figures.spaces[0]);
    EXPECT_EQ(bytes_by_line(given(figures.spaces[0].blocks_at_peak)), lines_at_peak(program));
  }
}

TEST_P(RandomPrograms, WithPoolsAndOverlappingSourcesGiveTheNaiveModelsFigures) {
  for (unsigned seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program_with_pools(seed, {.actions = 120, .cuts = GetParam()});
    const RankFigures figures = script_of(program).figures();
    expect_same_figures(figures, naive_figures(program));
    expect_lists_agree(figures.spaces[0]);
  }
}

INSTANTIATE_TEST_SUITE_P(Ledger, RandomPrograms, testing::Bool(),
                         [](const auto& cuts) { return cuts.param ? "JournalFills" : "WholeSteps"; });

TEST(Ledger, FiguresAddUpWhateverTheEvents) {
  for (unsigned seed = 1; seed <= 300 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const auto below = [&](unsigned count) { return static_cast<std::uint8_t>(random() % count); };
    Script script;
    script.layer("a.b");
    for (int i = 0; i < 600; ++i) {
      const auto kind = static_cast<Kind>(below(static_cast<unsigned>(Kind::stop)));
      const std::uint64_t bytes =
          kind == Kind::enter ? below(4) : std::uint64_t{below(8)} * (below(4) == 0 ? 4096 : 512);
      script.add({std::uint64_t{below(24)} * 1024, bytes, {below(4), kind, below(2), below(10)}});
      if (below(50) == 0) script.cut();
    }
    for (const SpaceFigures& space : script.figures().spaces) {
      expect_sums_agree(space);
      expect_lists_agree(space);
      const PoolFigures pools = space.pools.value_or(PoolFigures{});
      EXPECT_LE(pools.cached_bytes, pools.reserved_bytes);
      EXPECT_GE(pools.reserved_bytes, 0);
    }
  }
}

}  // namespace
}  // namespace layermem::test
