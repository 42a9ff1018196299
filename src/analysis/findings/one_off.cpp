#include "analysis/blocks.hpp"
#include "analysis/early_and_late.hpp"
#include "analysis/one_offs.hpp"
#include "model/space.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

struct OneOffsAtPeak {
  Bytes bytes = 0;
  std::size_t largest = 0;  // a block
};

OneOffsAtPeak one_offs_at_peak(const StepTrace& trace, const std::vector<OneOff>& kinds, SpaceId space) {
  OneOffsAtPeak at_peak;
  Bytes held = 0, peak = 0;
  std::map<std::size_t, Bytes> live;
  for (const StepTrace::Event& event : trace.events) {
    if (event.kind != StepTrace::Kind::use || event.space != space) continue;
    if (kinds[event.block] != OneOff::none) {
      live[event.block] += event.bytes;
      if (live[event.block] == 0) live.erase(event.block);
    }
    held += event.bytes;
    if (held <= peak) continue;
    peak = held;
    at_peak = {};
    for (const auto& [block, bytes] : live) {
      if (at_peak.bytes == 0 || bytes > trace.blocks[at_peak.largest].bytes) at_peak.largest = block;
      at_peak.bytes += bytes;
    }
  }
  return at_peak;
}

std::optional<Finding> one_off_of(const Merged& merged, const SpaceAcross& across) try {
  const SpaceFigures& space = across.worst;
  const std::optional<EarlyAndLate> steps = early_and_late(merged, across);
  if (!steps) return std::nullopt;
  const StepTrace& trace = steps->first;
  const std::vector<OneOff> kinds =
      one_offs_in({trace, steps->first_sites}, SitedTrace{steps->later, steps->later_sites}, steps->space);
  const auto [bytes, largest] = one_offs_at_peak(trace, kinds, steps->space);
  if (bytes <= space.peak_bytes / 20) return std::nullopt;

  const std::string& layer = steps->detail.names_and_types[trace.blocks[largest].layer].first;
  const Provenance made = steps->first_sites.at(trace.blocks[largest].site);
  const std::string where = describe(made);
  std::string message = absl::StrFormat(
      "%s takes %s of scratch in step 1 only%s. Later steps peak at %s. %s", layer, format_size(bytes),
      where.empty() ? "" : ", made " + where, format_size(steady_peak(space).value_or(0)),
      kinds[largest] == OneOff::trial ? "It is a trial like cudnn.benchmark's, which takes only what is free."
                                      : "The job needs room for it once, as for Triton's tuner.");
  return Finding{"one_off", across.worst_rank, steps->space_name, layer, bytes, std::move(message), {},
                 {},        made.site,         made.own_site};
} catch (const Error&) {  // a step that makes no sense, which a report does not need
  return std::nullopt;
}

}  // namespace

/// On the fullest GPU, scratch that later steps do not take is over 5% of a peak in step 1.
std::vector<Finding> find_one_offs(const Merged& merged) {
  const SpaceAcross* fullest = nullptr;
  for (const auto& [name, space] : merged.spaces) {
    if (model::is_device(name) && (fullest == nullptr || space.worst.peak_bytes > fullest->worst.peak_bytes))
      fullest = &space;
  }
  if (fullest == nullptr || !has_high_first_step(fullest->worst)) return {};
  std::optional<Finding> finding = one_off_of(merged, *fullest);
  return finding ? std::vector{std::move(*finding)} : std::vector<Finding>();
}

}  // namespace layermem::analysis
