// messages PROFILE ROUNDS: the bytes that the collective text report sends in each round, if every rank is like this
// one.
#include "analysis/merged.hpp"
#include "profile/outcome.hpp"

#include <cstdio>

int main(int argc, char** argv) try {
  using namespace layermem;
  if (argc != 3) return 2;
  const RankFigures rank = profile::read_profile(argv[1]).state.figures;
  analysis::Merged half = analysis::merged_from(rank, {.brief = true, .pictures = false});
  for (int round = 0; round < std::stoi(argv[2]); ++round) {
    if (round != 0) {
      analysis::Merged other = half;
      for (RankFigures& each : other.ranks) each.rank += 1 << (round - 1);
      for (analysis::Standing& each : other.standings) each.rank += 1 << (round - 1);
      merge(half, std::move(other));
    }
    std::printf("%zu\n", wire::encode(half).size());
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 2;
}
