#include "analysis/blocks.hpp"
#include "analysis/merged.hpp"
#include "support/sizes.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

/// Both `aten::nll_loss_backward` and `NllLossBackward0`.
bool is_of_a_loss(const BlockFigures& entry) {
  const std::string name = absl::AsciiStrToLower(absl::StrReplaceAll(entry.made.operator_name, {{"_", ""}}));
  return std::ranges::any_of(std::array{"crossentropy", "logsoftmax", "nllloss", "kldiv", "logsumexp"},
                             [&](const char* word) { return absl::StrContains(name, word); });
}

Bytes size_of_one(const BlockFigures& entry) {
  return entry.bytes / std::max<Bytes>(1, static_cast<Bytes>(entry.count));
}

}  // namespace

/// Two or more tensors of the logits' size, of which a loss has made one, are a third of the peak.
std::optional<Finding> find_loss(const SpaceAcross& space) {
  const SpaceFigures& worst = space.worst;
  if (!worst.blocks_at_peak || !worst.peak_at || worst.peak_at->activity == Activity::evaluation) return std::nullopt;
  const std::vector<BlockFigures>& entries = worst.blocks_at_peak->blocks;
  const auto first = std::ranges::find_if(entries, is_of_a_loss);
  if (first == entries.end()) return std::nullopt;

  Bytes bytes = 0;
  std::uint64_t count = 0;
  for (const BlockFigures& entry : entries) {
    // The logits may be of a narrower type, or longer by a token.
    const Bytes size = size_of_one(entry), logits = size_of_one(*first);
    const bool is_alike =
        entry.shape.empty() || first->shape.empty()
            ? size == logits
            : entry.shape.back() == first->shape.back() && size >= logits * 2 / 5 && size <= logits * 5 / 2;
    const bool is_of_a_pass = entry.role == Role::activation || entry.role == Role::activation_gradient ||
                              entry.role == Role::workspace || entry.role == Role::undecided ||
                              entry.role == Role::other;
    // Many activations of that size are the model's own.
    if (is_alike && is_of_a_pass && (entry.count <= 2 || is_of_a_loss(entry)))
      bytes += entry.bytes, count += entry.count;
  }
  if (count < 2 || count > 8 || bytes * 3 < worst.peak_bytes) return std::nullopt;
  const std::string shape = shape_of(*first, {});
  return Finding{
      "loss",
      space.worst_rank,
      worst.name,
      first->layer,
      bytes,
      absl::StrFormat("The loss holds %d tensors of the logits' size%s: %s, or %s of the peak. Compute the last layer "
                      "and the loss in chunks of rows, each in a checkpoint. The first was made %s.",
                      count, shape.empty() ? "" : ", " + shape, format_size(bytes),
                      format_share(bytes, worst.peak_bytes), describe(first->made)),
      {},
      {},
      first->made.site,
      first->made.own_site};
}

}  // namespace layermem::analysis
