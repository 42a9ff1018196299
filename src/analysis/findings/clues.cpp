// The findings that an adapter's clues make, other than leaks.
#include "analysis/blocks.hpp"
#include "analysis/layers.hpp"
#include "analysis/merged.hpp"
#include "model/alarms.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

using absl::StrFormat, model::keeper_of;

std::string made_where(const Clue& clue) {
  return clue.made.site ? " The largest was made " + describe(clue.made) + "." : "";
}

std::string of_holder(const Clue& clue) {
  const std::string size = format_size(clue.bytes), tensors = counted(clue.count, "tensor");
  if (clue.cause == "graph")
    return StrFormat(
        "At the failure, %s kept autograd graphs of earlier steps or batches, with %s. Add .item() or .detach() to "
        "what goes into it.",
        keeper_of(clue), size);
  if (clue.cause == "view")
    return StrFormat(
        "At the failure, %s kept %s alive through views that use %s of it. Add .clone() to what goes into it.",
        keeper_of(clue), size, format_size(clue.used_bytes));
  if (clue.cause == "cycle")
    return StrFormat(
        "At the failure, %s waited for the garbage collector, in reference cycles through %s. Break the cycle, or call "
        "gc.collect().",
        size, keeper_of(clue));
  return StrFormat("At the failure, %s kept %s in %s.", keeper_of(clue), size, tensors);
}

/// Backward has run, or would have, and has recomputed nothing; or little, where the cause is known.
std::optional<Bytes> activations_if_never_recomputed(const SpaceFigures& space, bool has_cause, bool has_died) {
  std::uint64_t backwards = 0;
  Bytes activations = 0;
  for (const LayerFigures& layer : space.layers) {
    backwards += layer.phases[Phase::backward].calls;
    activations += layer.at_peak[Role::activation];
  }
  const bool is_idle = recomputed_bytes(space) <= (has_cause ? activations / 4 : 0);
  return is_idle && (backwards != 0 || (has_cause && has_died)) ? std::optional(activations) : std::nullopt;
}

std::optional<Finding> finding_of(const Clue& clue, const RankFigures& rank, const SpaceFigures& space) {
  Finding finding{clue.topic, rank.rank,      clue.space,         "", clue.bytes, "", {},
                  {},         clue.made.site, clue.made.own_site, "", clue.name};
  if (clue.topic == "failure") {
    finding.kind = "holder", finding.cause = clue.cause, finding.message = of_holder(clue) + made_where(clue);
  } else if (clue.topic == "unused" && clue.bytes != 0 && clue.bytes >= space.peak_bytes / 20) {
    finding.message = StrFormat(
        "%s keeps %s in %s that no operator was seen to use after the first step. If nothing needs it, delete it.%s",
        keeper_of(clue), format_size(clue.bytes), counted(clue.count, "tensor"), made_where(clue));
  } else if (clue.topic == "mapped_file") {
    finding.cause = "view";
    finding.message = StrFormat(
        "%s of the mapped file %s stay in memory, though tensors use only %s of it. Clone those, such as %s, and the "
        "file is let go.",
        format_size(clue.bytes), clue.cause, format_size(clue.used_bytes), keeper_of(clue));
  } else if (const auto activations = activations_if_never_recomputed(space, !clue.cause.empty(), is_dead(rank.state));
             activations && clue.topic == "idle_checkpointing") {
    finding.bytes = *activations, finding.layer = clue.name, finding.kept_by.clear();
    finding.message = StrFormat(
        "Checkpointing is on%s, but nothing was recomputed, and activations are %s of the peak. %s",
        clue.name.empty() ? "" : " in " + clue.name, format_share(*activations, space.peak_bytes),
        clue.cause == "eval" ? "It does nothing in eval mode, which from_pretrained leaves on. Call model.train()."
        : clue.cause == "inputs"
            ? "No input of a checkpoint needs a gradient, so its weights get none either. Pass use_reentrant=False."
            : "See whether the model's forward reads that setting.");
  } else {
    return std::nullopt;
  }
  return finding;
}

}  // namespace

/// Each on the rank where it is largest.
std::vector<Finding> find_clues(const Merged& merged) {
  std::map<std::pair<std::string_view, std::string_view>, Finding> largest;
  for (const RankFigures& rank : merged.ranks) {
    for (const Clue& clue : rank.clues) {
      const auto space = merged.spaces.find(clue.space);
      std::optional<Finding> finding =
          space == merged.spaces.end() ? std::nullopt : finding_of(clue, rank, space->second.worst);
      if (!finding) continue;
      if (merged.ranks.size() > 1) absl::StrAppendFormat(&finding->message, " This is rank %d.", rank.rank);
      Finding& known = largest[{clue.topic, clue.name}];
      if (known.kind.empty() || finding->bytes > known.bytes) known = std::move(*finding);
    }
  }
  std::vector<Finding> found;
  found.reserve(largest.size());
  for (auto& [subject, finding] : largest) found.push_back(std::move(finding));
  return found;
}

}  // namespace layermem::analysis
