#include "ledger/random_script.hpp"

#include <random>

namespace layermem::test {
namespace {

class RandomPrograms : public testing::TestWithParam<bool> {};

TEST_P(RandomPrograms, GiveTheNaiveModelsFigures) {
  for (unsigned seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program(seed, {.cuts = GetParam()});
    expect_same_figures(script_of(program, seed % 2 == 0).figures(), naive_figures(program));
  }
}

TEST_P(RandomPrograms, WithPoolsAndOverlappingSourcesGiveTheNaiveModelsFigures) {
  for (unsigned seed = 1; seed <= 150 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const Program program = random_program_with_pools(seed, {.actions = 120, .cuts = GetParam()});
    expect_same_figures(script_of(program).figures(), naive_figures(program));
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
      const PoolFigures pools = space.pools.value_or(PoolFigures{});
      EXPECT_LE(pools.cached_bytes, pools.reserved_bytes);
      EXPECT_GE(pools.reserved_bytes, 0);
    }
  }
}

}  // namespace
}  // namespace layermem::test
