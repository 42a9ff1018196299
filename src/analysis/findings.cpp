// What in a run deserves the user's attention. Each rule has a file in findings/, and is listed here.
#include "analysis/summary.hpp"

#include <algorithm>

namespace layermem::analysis {

using RuleForRun = std::vector<Finding>(const Merged&);
RuleForRun find_leaks, find_pressure, find_clues, find_one_offs;
constexpr std::array rules_for_run{find_leaks, find_pressure, find_clues, find_one_offs};

using RuleForSpace = std::optional<Finding>(const SpaceAcross&);
RuleForSpace find_loss, find_graph_in_evaluation, find_gathering, find_free_heap, find_imbalance,
    find_dominant_workspace, find_halo_overhead, find_duplicates;
constexpr std::array rules_for_space{find_loss,      find_graph_in_evaluation, find_gathering,     find_free_heap,
                                     find_imbalance, find_dominant_workspace,  find_halo_overhead, find_duplicates};

namespace {

/// Whether `finding` is only another view of the bytes that `cause` explains.
bool is_explained_by(const Finding& finding, const Finding& cause) {
  if (finding.space != cause.space) return false;
  if (finding.kind == "workspace")
    return cause.kind == "loss" ? cause.layer == finding.layer : cause.kind == "one_off" && cause.bytes != 0;
  if (finding.kind == "holder") return cause.leak && cause.kept_by == finding.kept_by;
  if (finding.kind == "graph_in_evaluation")
    return cause.cause == "graph" || (cause.leak && cause.bytes * 2 >= finding.bytes);
  if (finding.kind == "evaluation") return cause.leak && cause.bytes * 2 >= finding.bytes;
  return false;
}

/// The bytes at stake. A leak's go on growing, and a shortage is about all of them.
Bytes stake_of(const Finding& finding, const Merged& merged) {
  const auto space = merged.spaces.find(finding.space);
  if (finding.kind == "pressure" && space != merged.spaces.end()) return space->second.worst.peak_bytes;
  return finding.leak && finding.leak->last_step == 0 ? finding.bytes * 16 : finding.bytes;
}

}  // namespace

std::vector<Finding> findings_of(const Merged& merged, std::span<const SpaceAcross* const> spaces) {
  std::vector<Finding> found;
  for (const auto rule : rules_for_run) std::ranges::move(rule(merged), std::back_inserter(found));
  for (const SpaceAcross* space : spaces) {
    for (const auto rule : rules_for_space) {
      std::optional<Finding> finding = rule(*space);
      if (!finding) continue;
      finding->space = own_name(merged, finding->rank, finding->space);
      found.push_back(std::move(*finding));
    }
  }
  std::vector<Finding> kept;
  std::ranges::copy_if(found, std::back_inserter(kept), [&](const Finding& finding) {
    return finding.leak ||
           std::ranges::none_of(found, [&](const Finding& cause) { return is_explained_by(finding, cause); });
  });
  std::ranges::stable_sort(kept, std::greater(), [&](const Finding& finding) { return stake_of(finding, merged); });
  return kept;
}

bool names_a_cause(const Finding& finding) {
  constexpr std::array kinds{
      "loss",          "evaluation", "graph_in_evaluation", "unused", "idle_checkpointing", "heap",
      "library_cache", "workers",    "mapped_file"};
  return (finding.leak && !finding.kept_by.empty()) || std::ranges::count(kinds, finding.kind) != 0;
}

}  // namespace layermem::analysis
