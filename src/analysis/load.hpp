#pragma once

#include "analysis/merged.hpp"

#include <functional>

namespace layermem::analysis {

/// It is told how many ranks have been read.
using OnProgress = std::function<void(std::size_t done, std::size_t all)>;

/// Merges a run's files, one at a time. A file that cannot be read becomes a missing rank and a notice.
/// Throws Error if nothing is left, or if the options pick a rank or a space that the run does not have.
Merged load(const std::filesystem::path& path, const ReportOptions& options, const OnProgress& on_progress = {});

}  // namespace layermem::analysis
