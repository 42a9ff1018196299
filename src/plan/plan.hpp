// Predicts a run that has not been made, from some that have.
#pragma once

#include "analysis/load.hpp"

namespace layermem::planning {

/// The result has a `prediction`. Throws Error, naming the cause, if the runs cannot answer the question.
analysis::Merged plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question,
                      const WhatIfs& what_ifs, const ReportOptions& options,
                      const analysis::OnProgress& on_progress = {});

/// The same for the changes that it chooses.
analysis::Merged advise(std::vector<std::filesystem::path> runs, const AdviseOptions& question,
                        const ReportOptions& options, const analysis::OnProgress& on_progress = {});

/// A plan's changes. For a measured report, those that lower the peak of the rank that died, or else of the worst.
analysis::AdviceList advice_in(const analysis::Merged& merged);

}  // namespace layermem::planning
