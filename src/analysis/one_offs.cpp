#include "analysis/one_offs.hpp"

#include "model/space.hpp"

#include <absl/strings/match.h>

#include <algorithm>
#include <set>

namespace layermem::analysis {
namespace {

bool is_convolution(const std::string& operator_name) {
  return absl::StrContains(operator_name, "conv") && !absl::StrContains(operator_name, "convert");
}

/// A tuner takes bare memory, and what another operator makes is a result that something needs.
bool may_be_tuners(const std::string& operator_name) {
  return operator_name.empty() || operator_name == "aten::empty" || is_convolution(operator_name);
}

struct ScratchBlock {
  std::size_t block = 0;
  Bytes bytes = 0;
  bool empties_cache = false;  // after its free, and before its call ends
};

/// By layer, phase and operator.
using ScratchGroups = std::map<std::tuple<LayerId, std::optional<Phase>, std::string>, std::vector<ScratchBlock>>;

ScratchGroups scratch_groups_of(SitedTrace step, SpaceId space) {
  const StepTrace& trace = step.trace;
  ScratchGroups groups;
  std::vector<std::size_t> emptied_until(trace.calls.size());  // the last event of that kind while each was open
  std::set<std::size_t> open;
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const StepTrace::Event& event = trace.events[i];
    if (event.kind == StepTrace::Kind::enter) open.insert(event.call);
    if (event.kind == StepTrace::Kind::exit) open.erase(event.call);
    if (event.kind != StepTrace::Kind::reserve || event.space != space || event.bytes >= 0) continue;
    for (const std::size_t call : open) emptied_until[call] = i;
  }
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const StepTrace::Event& event = trace.events[i];
    if (event.kind != StepTrace::Kind::use || event.space != space || event.call == 0) continue;
    const StepTrace::Block& block = trace.blocks[event.block];
    if (block.role != Role::workspace || event.bytes != -block.bytes) continue;
    groups[{block.layer, trace.calls[event.call].phase, step.sites.at(block.site).operator_name}].push_back(
        {event.block, block.bytes, emptied_until[event.call] > i});
  }
  return groups;
}

/// The largest of those that have no counterpart of their size. A step that only has other shapes has no more blocks.
std::vector<ScratchBlock> surplus_of(std::vector<ScratchBlock> first, std::vector<ScratchBlock> later) {
  if (first.size() <= later.size()) return {};
  std::ranges::stable_sort(first, std::greater(), &ScratchBlock::bytes);
  std::ranges::sort(later, std::greater(), &ScratchBlock::bytes);
  std::vector<ScratchBlock> surplus;
  std::ranges::set_difference(first, later, std::back_inserter(surplus), std::greater(), &ScratchBlock::bytes,
                              &ScratchBlock::bytes);
  surplus.resize(first.size() - later.size());
  return surplus;
}

}  // namespace

std::optional<Bytes> steady_peak(const SpaceFigures& space) {
  std::optional<Bytes> peak;
  for (const StepFigures& steps : space.series) {
    if (steps.first > 1) peak = std::max(peak.value_or(0), steps.peak_bytes);
  }
  return peak;
}

bool has_high_first_step(const SpaceFigures& space) {
  return model::is_device(space.name) && space.peak_at && space.peak_at->step == 1 &&
         space.peak_bytes - steady_peak(space).value_or(space.peak_bytes) > space.peak_bytes / 20;
}

std::vector<OneOff> one_offs_in(SitedTrace first, std::optional<SitedTrace> later, SpaceId space) {
  std::vector<OneOff> kinds(first.trace.blocks.size());
  if (later && !later->trace.thinned.empty()) later.reset();  // it lacks most of its scratch
  ScratchGroups steady = later ? scratch_groups_of(*later, space) : ScratchGroups();
  for (const auto& [key, blocks] : scratch_groups_of(first, space)) {
    const auto& operator_name = std::get<std::string>(key);
    for (const ScratchBlock& each : surplus_of(blocks, steady[key])) {
      const bool is_trial = each.empties_cache ? may_be_tuners(operator_name) : later && is_convolution(operator_name);
      kinds[each.block] = is_trial ? OneOff::trial : later ? OneOff::needed : OneOff::none;
    }
  }
  return kinds;
}

bool is_failed_trial(const Failure& failure, const RankFigures& rank) {
  const std::string& operator_name = failure.made.operator_name;
  return failure.recovered && failure.at.step == 1 && failure.at.phase && rank.steps > 1 &&
         model::is_device(failure.space) && !operator_name.empty() && may_be_tuners(operator_name);
}

}  // namespace layermem::analysis
