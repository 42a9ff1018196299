#include "analysis/blocks.hpp"
#include "analysis/merged.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

const ActivityPeak* peak_in(const SpaceFigures& space, Activity activity) {
  const auto found =
      std::ranges::find(space.activities, activity, [](const ActivityPeak& peak) { return peak.at.activity; });
  return found == space.activities.end() ? nullptr : &*found;
}

Finding finding_at(const char* kind, const SpaceAcross& space, Bytes bytes, const BlockFigures& largest,
                   std::string message) {
  if (largest.made.site) message += " The largest were made " + describe(largest.made) + ".";
  return {kind, space.worst_rank,  space.worst.name,     largest.layer, bytes, std::move(message), {},
          {},   largest.made.site, largest.made.own_site};
}

}  // namespace

/// In a job that trains, the peak is in evaluation, and a third of it is results that are kept or joined.
std::optional<Finding> find_gathering(const SpaceAcross& space) {
  const SpaceFigures& worst = space.worst;
  const ActivityPeak *training = peak_in(worst, Activity::training), *evaluation = peak_in(worst, Activity::evaluation);
  if (!worst.blocks_at_peak || !worst.peak_at || worst.peak_at->activity != Activity::evaluation ||
      training == nullptr || evaluation == nullptr)
    return std::nullopt;
  Bytes bytes = 0, of_one_forward = 0;
  for (const LayerFigures& layer : worst.layers)
    of_one_forward = std::max(of_one_forward, layer.phases[Phase::forward].rise_bytes);
  const BlockFigures* largest = nullptr;
  for (const BlockFigures& entry : worst.blocks_at_peak->sites) {
    const std::string made_by = short_operator(entry.made.operator_name);
    const bool is_joined = entry.role == Role::other &&
                           (made_by == "cat" || made_by == "stack" || made_by == "concat" || made_by == "vstack");
    const bool outlives_forwards =
        entry.role == Role::other || (entry.role == Role::activation && entry.bytes > of_one_forward);
    const bool is_kept = outlives_forwards && entry.count >= 4 && !entry.layer.empty();
    // The data are older.
    const bool is_new = entry.first_step > 1 || (worst.peak_at->step == 1 && entry.role == Role::activation);
    if (!is_new || !(is_joined || is_kept)) continue;
    bytes += entry.bytes;
    if (largest == nullptr) largest = &entry;
  }
  if (largest == nullptr || bytes * 3 < worst.peak_bytes) return std::nullopt;
  return finding_at(
      "evaluation", space, bytes, *largest,
      absl::StrFormat(
          "Evaluation gathers the results of its batches: %s, or %s of the peak. Training needs only %s. Reduce each "
          "batch's results before you keep them; with Hugging Face's Trainer, use preprocess_logits_for_metrics.",
          format_size(bytes), format_share(bytes, worst.peak_bytes), format_size(training->bytes)));
}

/// The peak is in a forward that had gradients on and no backward, and many layers hold activations at once.
std::optional<Finding> find_graph_in_evaluation(const SpaceAcross& space) {
  const SpaceFigures& worst = space.worst;
  const ActivityPeak* evaluation = peak_in(worst, Activity::evaluation);
  if (!worst.blocks_at_peak || !worst.peak_at || worst.peak_at->activity != Activity::evaluation ||
      evaluation == nullptr || !evaluation->may_have_graph || std::ranges::count(worst.sources, "torch") == 0)
    return std::nullopt;
  Bytes bytes = 0;
  std::size_t holders = 0;
  for (const LayerFigures& layer : worst.layers) {
    bytes += layer.at_peak[Role::activation];
    holders += layer.at_peak[Role::activation] == 0 ? 0 : 1;
  }
  const auto largest = std::ranges::find(worst.blocks_at_peak->sites, Role::activation, &BlockFigures::role);
  if (holders < 2 || bytes * 4 < worst.peak_bytes || largest == worst.blocks_at_peak->sites.end()) return std::nullopt;
  return finding_at("graph_in_evaluation", space, bytes, *largest,
                    absl::StrFormat("Evaluation builds autograd graphs that no backward uses. Activations are %s, or "
                                    "%s of the peak. Run it under torch.no_grad().",
                                    format_size(bytes), format_share(bytes, worst.peak_bytes)));
}

}  // namespace layermem::analysis
