// In words: where a rank is, how it ended, and why a request failed.
#pragma once

#include "analysis/merged.hpp"

namespace layermem::analysis {

/// `step 2, backward of conv2`.
std::string describe(const Moment& moment);
/// `step 2, forward of conv2, in evaluation`.
std::string describe_with_activity(const Moment& moment);
/// Each activity's peak. Empty unless the run had evaluation beside something else.
std::string activity_peaks(const SpaceFigures& space);
/// Empty unless the peak is in step 1 on a GPU, and later steps stay clearly below it.
std::string steady_peak_line(const SpaceFigures& space);
/// The call that a rank is in, or died in.
std::string where(const RankFigures& rank);
/// The words before `where`, for a rank that has not finished.
const char* verb_of(State state);
/// Empty if nothing is known.
std::string how_it_ended(const RankFigures& rank);

/// `1.0 GiB of host memory (asked for by cat at train.py:19)`.
std::string request_words(const Failure& failure);
/// Whether memory was full or fragmented, and under which limit.
std::string verdict_on(const Failure& failure);
std::string describe(const Failure& failure);

/// For a space that has no peak. Empty if it was watched, and had no block.
std::string why_no_peak(const Merged& merged, const SpaceFigures& space);

// readings.cpp

/// What lies above the blocks: pools' segments, what the system charges, and the limits.
std::vector<std::string> readings_of(const SpaceFigures& space);
/// The same at the last reading, for a rank that has not finished.
std::vector<std::string> latest_readings_of(const SpaceFigures& space);

}  // namespace layermem::analysis
