// Predicts a run that has not been made, from some that have. The parts are in plan/.
#pragma once

#include "analysis/load.hpp"

namespace layermem::analysis {

/// The result has a `prediction`. Throws Error, naming the cause, if the runs cannot answer the question.
Merged plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question, ReportOptions options,
            const OnProgress& on_progress = {});

}  // namespace layermem::analysis
