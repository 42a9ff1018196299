// A pool that reports nothing shows a system source each block once, whoever uses it afterwards.
#include "analysis/early_and_late.hpp"
#include "analysis/summary.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

struct PassBytes {
  bool has_pass = false;
  Bytes made = 0;  // in forward and backward
  Bytes kept = 0;  // of those, the activations and their gradients that outlive the step
};

PassBytes pass_bytes_of(const StepTrace& trace, SpaceId space) {
  PassBytes bytes;
  for (const StepTrace::Event& event : trace.events) {
    const std::optional<Phase> phase = trace.calls[event.call].phase;
    if (phase != Phase::forward && phase != Phase::backward) continue;
    bytes.has_pass = true;
    if (event.kind != StepTrace::Kind::use || event.space != space || event.bytes <= 0) continue;
    const StepTrace::Block& block = trace.blocks[event.block];
    bytes.made += event.bytes;
    if (block.outlives_step && (block.role == Role::activation || block.role == Role::activation_gradient))
      bytes.kept += event.bytes;
  }
  return bytes;
}

/// Empty if there is none.
std::string sign_of_silent_pool(const Merged& merged, const SpaceAcross& across) {
  const SpaceFigures& space = across.worst;
  const auto is_system = [](const std::string& source) { return source == "malloc" || source == "cupti"; };
  if (space.sources.empty() || !std::ranges::all_of(space.sources, is_system)) return "";
  const std::optional<EarlyAndLate> steps = early_and_late(merged, across);
  if (!steps) return "";
  const PassBytes first = pass_bytes_of(steps->first, steps->space), later = pass_bytes_of(steps->later, steps->space);
  if (!later.has_pass) return "";
  constexpr Bytes least = Bytes{1} << 20U;
  if (first.kept >= std::max(least, space.peak_bytes / 10) && later.made < first.kept / 10) {
    return absl::StrFormat("layers take %s in step 1, keep it, and then %sstop allocating", format_size(first.kept),
                           later.made == 0 ? "" : "all but ");
  }
  Bytes other = 0;
  for (const auto& [name, layer] : across.layers) other += layer.figures.at_peak[Role::other];
  if (first.made + later.made == 0 && other >= std::max(least, space.peak_bytes / 2))
    return absl::StrFormat("layers never allocate, and %s has no role", format_size(other));
  return "";
}

}  // namespace

std::vector<std::string> silent_pool_warnings(const Merged& merged) {
  if (merged.prediction) return {};
  for (const auto& [name, space] : merged.spaces) {
    const std::string sign = sign_of_silent_pool(merged, space);
    if (sign.empty()) continue;
    return {absl::StrFormat(
        "%s: %s. If a pool serves them, owners and roles are unreliable, though the peak is right. Turn the pool off, "
        "or wrap it with layermem::Pool (<layermem/pool.hpp>) or layermem::CubAllocator (<layermem/cub.hpp>).",
        name, sign)};
  }
  return {};
}

}  // namespace layermem::analysis
