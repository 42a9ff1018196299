#pragma once

#include "analysis/merged.hpp"

namespace layermem::analysis {

/// Merges a run's files, one at a time. A file that cannot be read becomes a missing rank and a notice.
/// Throws Error if nothing is left, or if the options pick a rank or a space that the run does not have.
Merged load(const std::filesystem::path& path, const ReportOptions& options);

}  // namespace layermem::analysis
