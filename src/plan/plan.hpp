// Predicts a run that has not been made, from some that have.
#pragma once

#include "analysis/load.hpp"

namespace layermem::planning {

/// The result has a `prediction`. Throws Error, naming the cause, if the runs cannot answer the question.
analysis::Merged plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                      ReportOptions options, const analysis::OnProgress& on_progress = {});

}  // namespace layermem::planning
