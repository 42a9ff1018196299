// The measured runs that a plan starts from, and whether they can be compared. Functions throw Error.
#pragma once

#include "ledger/kept_step.hpp"
#include "profile/run.hpp"

#include <layermem/report.hpp>

#include <functional>
#include <span>

namespace layermem::planning {

using Tags = std::map<std::string, std::string>;

struct Run {
  std::string name;  // as it was given
  profile::RunFiles files;
  Tags tags{};
  int world_size = 0;
  bool replays_every_step = false;  // even one that never ended
};

struct Rank {
  const Run* run = nullptr;
  RankFigures figures;
  std::vector<ledger::KeptStep>
      steps;  // in order; there is at least one, and they are whole unless the run replays every step
};

/// A run must have every rank, or `only_rank`.
std::vector<Run> open_runs(const std::vector<std::filesystem::path>& paths, std::optional<int> only_rank,
                           bool replays_every_step = false);
Rank read_rank(const Run& run, int rank);

/// Each tag must be the same in every run, unless `may_differ`.
void require_same_tags(std::span<const Run> runs, const std::function<bool(const std::string&)>& may_differ);

/// How much of a model the varied thing may change.
enum class Leeway : std::uint8_t {
  none,
  weights,   // their sizes
  sharding,  // layers without weights, which a border adds, and the weights' local sizes
  both,
};
/// Returns whether any weights differ.
bool require_same_model(const Rank& one, const Rank& other, Leeway leeway);

/// What the pools held beside the peak, and what the system charged beside both.
std::pair<std::optional<Bytes>, std::optional<Bytes>> overhead_of(const SpaceFigures& space);

/// The space of `rank` that stands for `space` of `base`; GPUs pair off in order, whatever their numbers. Null if no
/// block was recorded there.
const SpaceFigures* counterpart(const RankFigures& base, const SpaceFigures& space, const RankFigures& rank);

}  // namespace layermem::planning
