// Made-up ranks for the tests of analysis and rendering.
#pragma once

#include "analysis/merged.hpp"
#include "figures.hpp"

namespace layermem::test {

struct Holding {
  std::string layer;
  Role role;
  Bytes bytes;
};

/// A finished rank that held all of `holdings` at its peak.
inline RankFigures rank_holding(int number, const std::vector<Holding>& holdings) {
  RankFigures rank{.rank = number, .world_size = number + 1, .program = "test", .state = State::finished};
  SpaceFigures& space = rank.spaces.emplace_back(SpaceFigures{.name = "host", .sources = {"api"}});
  for (const auto& [name, role, bytes] : holdings) {
    if (space.layers.empty() || space.layers.back().name != name) {
      space.layers.push_back({.name = name, .type = "Type"});
    }
    LayerFigures& layer = space.layers.back();
    layer.max[role] = layer.at_peak[role] = bytes;
    layer.max_bytes += bytes;
    space.peak_bytes += bytes;
    space.peak_at = {1, name, Phase::forward};
  }
  return rank;
}

inline analysis::Merged merged(const std::vector<RankFigures>& ranks, const ReportOptions& options = {}) {
  analysis::Merged all{.options = options};
  for (const RankFigures& rank : ranks) merge(all, analysis::merged_from(rank, options));
  return all;
}

}  // namespace layermem::test
