// One rank's steps with a rule for each block's size. The ledger's tally replays them.
#pragma once

#include "analysis/merged.hpp"
#include "plan/advisor.hpp"
#include "plan/allocator_need.hpp"
#include "plan/rule.hpp"
#include "plan/runs.hpp"

namespace layermem::planning {

using analysis::Doubt, analysis::Need;

struct SpaceModel {
  const SpaceFigures* figures;  // the base's
  Blocks base;
  std::vector<Rule> rules{};               // by block
  std::map<std::string, Bytes> lacking{};  // by layer: its largest block that another run has, and the base has not
  std::optional<Rule> cached{}, untracked{};
  Bytes arena = 0;  // what the pools reserved, if that was the same in every run
  Bytes least_untracked = 0, most_untracked = 0, most_cached = 0;
  double most_cached_share = 0;  // of the peak
  std::optional<RecordedAllocator> allocator{};
};

struct Model {
  const Rank* base;
  std::vector<SpaceModel> spaces{};
  std::vector<std::string> warnings{};
};

inline constexpr const char* not_in_every_run = "not in every run";

/// The first of `ranks` is the base, whose events are kept; it must outlive the result. `space` is as for --space.
/// Throws Error if the ranks have no step or no source in common.
Model model_of(std::span<const Rank* const> ranks, const Sizer& sizer, const std::string& space);

/// Null unless an allocation failed in a step that never ended.
const Failure* last_failure(const RankFigures& rank);
bool ended_badly(const RankFigures& rank);
bool died_in_step_2(const RankFigures& rank);
/// For one run as it is. Its features are {1}.
Model model_of(const Rank& rank, const std::string& space);

/// A GPU's memory is what runs out, so its need is above any other space's. Every need is above an empty one.
bool is_above(const Need& one, const Need& other);

struct Forecast {
  RankFigures figures;  // its tensors are the base's
  Need need;            // the highest of its spaces
  std::vector<Doubt> doubts{};
  // Of the space with that need, and only if they were asked for.
  std::shared_ptr<const Subject> subject{};
  std::vector<ledger::KeptStep> steps{};  // the peak's; and with what-ifs, the same without them
};

/// What a replay changes and keeps.
struct Replay {
  WhatIfs what_ifs{};
  bool keeps_subject = false, keeps_steps = false;
  Outcomes outcomes{};
  std::optional<Bytes> most{};  // that a rank may need
};

/// Both throw Error if the sizes are too large to count.
Forecast forecast(const Model& model, const Features& features, const FeatureDoubts& doubts, Replay& replay);
Need need_of(const Model& model, const Features& features, Replay& replay);

}  // namespace layermem::planning
