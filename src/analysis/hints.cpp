// For the roles that make most of a peak: where their bytes are, and the usual remedy.
#include "analysis/holders.hpp"
#include "analysis/layers.hpp"
#include "analysis/summary.hpp"
#include "import/replay.hpp"
#include "model/layer_names.hpp"
#include "model/private_pools.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace layermem::analysis {
namespace {

constexpr EnumArray<Role, const char*, roles.size()> remedies{{
    "Shard them over the ranks, or keep them in a narrower type.",
    "Shard them over the ranks, or apply and free each as backward makes it.",
    "Shard it over the ranks, or use an optimizer with less state.",
    "Checkpoint those layers, lower the batch, or split each sample over more ranks.",
    "They shrink with the batch, and with each rank's part of the sample.",
    "Cap the library's workspace, or choose an algorithm that needs less.",
    "Use smaller buckets, prefetch less, or split more coarsely.",
    "It has no role. See which lines make it, or put a region around them.",
    "Its call was still open, so it may be scratch or a result.",
    "Generate fewer or shorter sequences at once, or keep the cache in a narrower type.",
}};

using Subtree = std::pair<std::string_view, Bytes>;

/// The one or two subtrees that say best where a role's bytes are.
std::vector<Subtree> main_holders(const SpaceFigures& space, Role role, Bytes whole) {
  Subtree parent;
  for (int depth = 0;; ++depth) {
    std::map<std::string_view, Bytes> sums;
    for (const LayerFigures& layer : space.layers) {
      if (layer.at_peak[role] == 0 || (depth != 0 && ancestor_at(layer.name, depth) != parent.first)) continue;
      sums[ancestor_at(layer.name, depth + 1)] += layer.at_peak[role];
    }
    std::vector<Subtree> children(sums.begin(), sums.end());
    std::ranges::stable_sort(children, std::greater(), &Subtree::second);
    const Subtree largest = children.front();
    if (largest.second * 10 >= whole * 7) {
      if (depth != 0 && largest.first == parent.first) return {largest};
      parent = largest;
    } else if (depth >= 2 && largest.second * 4 < whole) {
      return {parent};
    } else {
      children.resize(std::min<std::size_t>(children.size(), 2));
      return children;
    }
  }
}

/// Checkpoints help neither in evaluation, nor with what is made between layers, such as a loss's tensors.
const char* remedy_for(const SpaceFigures& space, Role role, Bytes whole, bool was_replayed) {
  const auto is_older = [&](const LayerFigures& layer) {
    return layer.name == importing::before_trace_layer && layer.at_peak[role] * 2 >= whole;
  };
  if (std::ranges::any_of(space.layers, is_older)) return "To see what it is, start the history earlier.";
  if (space.peak_at && space.peak_at->activity == Activity::evaluation &&
      (role == Role::activation || role == Role::other)) {
    return "No backward follows there. Lower that batch, or keep less of each batch's results.";
  }
  if (role == Role::other && importing::is_of_snapshot(space))
    return "No module made it. The largest blocks have its lines.";
  const bool is_of_a_pass = role == Role::activation || role == Role::activation_gradient || role == Role::workspace;
  const auto holds_most_itself = [&](const LayerFigures& layer) {
    const bool is_model = parent_of(layer.name).empty() && layer.subtree_max_bytes != 0;
    return (is_model || layer.name == outside_layer) && layer.at_peak[role] * 10 >= whole * 7;
  };
  return is_of_a_pass && std::ranges::any_of(space.layers, holds_most_itself)
             ? "No layer makes that, as with a loss. The largest blocks have its lines."
         : role == Role::activation && was_replayed
             ? "No checkpoint was found that lowers the peak. Lower the batch, or split each sample over more ranks."
         : role == Role::activation && recomputed_bytes(space) * 2 >= whole
             ? "Checkpoints are in use. Add more or smaller ones, lower the batch, or split each sample over more "
               "ranks."
             : remedies[role];
}

}  // namespace

std::vector<Hint> hints_on(const SpaceFigures& space, std::span<const Finding> findings, const AdviceList& advice) {
  const bool is_advised = !findings.empty() && findings.front().kind == "loss" && !advice.entries.empty();
  if (!findings.empty() && names_a_cause(findings.front()) && !is_advised &&
      (findings.front().leak || findings.front().bytes * 4 >= space.peak_bytes)) {
    return {{{}, findings.front().kind, "Mend the first finding, and then record again."}};
  }
  if (std::ranges::any_of(findings, [](const Finding& each) { return each.kind == "leak" && each.kept_by.empty(); })) {
    return {{{}, "leak", "Mend that first: look for a list, a log or a graph that keeps something of each step."}};
  }
  if (!advice.entries.empty()) return {};
  // What is held at a tuner's peak says little about the job.
  if (std::ranges::any_of(findings, [](const Finding& each) { return each.kind == "one_off" && each.bytes != 0; }))
    return {{{}, "one_off", "Judge the job by its steady peak. To see what holds that, start recording after step 1."}};
  if (rests_on_private_pools(space)) {
    return {
        {{},
         "private pools",
         "They held up to " + format_size(most_in_private_pools(space)) +
             ", which nothing else may use. Capture a smaller batch, share one pool between graphs, or delete those "
             "that are done. For advice on the layers, record a run without graphs."}};
  }
  ByRole held;
  for (const LayerFigures& layer : space.layers) {
    for (const Role role : roles) held[role] += layer.at_peak[role];
  }
  std::array by_size = roles;
  std::ranges::stable_sort(by_size, std::greater(), [&](Role role) { return held[role]; });
  // The start of a long one is said once, in the title of the peak's table.
  constexpr std::size_t longest_prefix = 20;
  const std::string shared = holders_at_peak(space, {}).prefix;
  const std::string prefix(shared.size() > longest_prefix ? parent_of(shared) : "");
  std::vector<Hint> hints;
  for (const Role role : std::span(by_size).first(findings.empty() ? 3 : 2)) {
    if (held[role] == 0 || (!hints.empty() && held[role] * 20 < space.peak_bytes * 3)) break;
    const std::string where =
        absl::StrJoin(main_holders(space, role, held[role]), " and ", [&](std::string* text, const Subtree& each) {
          *text += format_size(each.second) + " in " + without_prefix(std::string(each.first), prefix);
        });
    hints.push_back({role, heading_of(role),
                     absl::StrFormat("%s of the peak, with %s. %s", format_share(held[role], space.peak_bytes), where,
                                     remedy_for(space, role, held[role], advice.before_bytes != 0))});
  }
  return hints;
}

}  // namespace layermem::analysis
