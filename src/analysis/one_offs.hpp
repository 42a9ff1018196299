// Scratch that a GPU job takes only in step 1, such as a tuner's. docs/reference/cuda.md has the rules.
#pragma once

#include "analysis/step_trace.hpp"

namespace layermem::analysis {

/// The highest peak of the steps after the first. Nothing if none of those has ended.
std::optional<Bytes> steady_peak(const SpaceFigures& space);
/// Whether it is a GPU whose peak is in step 1, and clearly above its steady peak.
bool has_high_first_step(const SpaceFigures& space);

enum class OneOff : std::uint8_t {
  none,
  needed,  // the job fails without it, as without the buffer of Triton's tuner
  trial,   // it takes only what is free, as cudnn.benchmark does
};

struct SitedTrace {
  const StepTrace& trace;
  const SiteTable& sites;
};

/// One for each block of step 1. Without a `later` step to compare, only trials that empty the cache are found.
std::vector<OneOff> one_offs_in(SitedTrace first, std::optional<SitedTrace> later, SpaceId space);

/// Whether a tuner asked for it in step 1 of a job that went on to later steps.
bool is_failed_trial(const Failure& failure, const RankFigures& rank);

}  // namespace layermem::analysis
