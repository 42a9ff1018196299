#include "analysis/diff.hpp"

#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "import/replay.hpp"
#include "model/space.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

namespace layermem::analysis {
namespace {

using absl::StrFormat;
using Sides = BeforeAndAfter<const SpaceAcross*>;

bool is_watched(const SpaceAcross* space) {
  return space != nullptr && (!space->worst.sources.empty() || space->worst.peak_bytes != 0);
}

std::map<std::string, Sides> paired_spaces(const Spaces& before, const Spaces& after) {
  std::map<std::string, Sides> pairs;
  for (const auto& [name, space] : before) pairs[name].before = &space;
  for (const auto& [name, space] : after) pairs[name].after = &space;
  return pairs;
}

/// GPUs are compared one by one only where their numbers mean the same in both runs.
bool compares_fullest_gpus(const Merged& before, const Merged& after) {
  const auto is_unpaired = [](const auto& pair) {
    return model::is_device(pair.first) && (pair.second.before == nullptr || pair.second.after == nullptr);
  };
  return std::ranges::any_of(paired_spaces(before.spaces, after.spaces), is_unpaired) ||
         (has_one_device_each(before) && has_one_device_each(after));
}

void sort_by_change(std::vector<LayerDiff>& layers) {
  std::ranges::stable_sort(layers, std::greater(), [](const LayerDiff& layer) {
    return std::tuple(std::abs(layer.change()), layer.differs_at_peak(), std::abs(layer.max_change()));
  });
}

SpaceDiff diff_of(const std::string& name, const Sides& sides, bool fold) {
  SpaceDiff result{name};
  std::map<std::string, LayerDiff> layers;
  const auto take = [&](const auto& side_of) {
    const SpaceAcross* space = side_of(sides);
    if (space == nullptr) return;
    side_of(result.peak) = {space->worst.peak_bytes, space->worst_rank, space->worst.peak_at};
    for (const auto& [layer_name, across] : space->layers) {
      LayerDiff& layer = layers[layer_name];
      std::tie(layer.name, layer.type) = std::tie(layer_name, across.figures.type);
      side_of(layer.exists) = true;
      side_of(layer.max_bytes) = across.figures.max_bytes;
    }
    for (const LayerFigures& layer : space->worst.layers) side_of(layers[layer.name].at_peak) = layer.at_peak;
  };
  take([](auto& both) -> auto& { return both.before; });
  take([](auto& both) -> auto& { return both.after; });
  for (auto& [layer_name, layer] : layers) result.layers.push_back(std::move(layer));
  const Families families = families_of(result.layers, fold);
  std::erase_if(result.layers, [](const LayerDiff& layer) {
    return !layer.differs_at_peak() && layer.max_change() == 0 && layer.exists.before == layer.exists.after;
  });
  for (LayerDiff& layer : result.layers) layer.family = families.of(layer.name);
  sort_by_change(result.layers);
  return result;
}

BlockLists blocks_at_peak(const SpaceAcross* space) {
  return space == nullptr ? BlockLists() : space->worst.blocks_at_peak.value_or(BlockLists());
}

void add_gaps(std::vector<std::string>& gaps, const Merged& run, const char* which) {
  if (!run.missing_ranks.empty())
    gaps.push_back(StrFormat("The run %s has no profile of %s.", which, counted(run.missing_ranks.size(), "rank")));
  const auto is_cut_short = [](const RankFigures& rank) {
    return rank.state != State::finished || exited_with_error(rank) || !rank.notices.empty();
  };
  if (const auto rank = std::ranges::find_if(run.ranks, is_cut_short); rank != run.ranks.end()) {
    const char* how = rank->state == State::running         ? "is still running"
                      : rank->state == State::out_of_memory ? "ran out of memory"
                      : !rank->notices.empty()              ? "has an incomplete record"
                                                            : "did not finish";
    gaps.push_back(StrFormat("In the run %s, rank %d %s.", which, rank->rank, how));
  }
}

void compare_settings(std::vector<std::string>& warnings, const std::string& what, const std::string& before,
                      const std::string& after) {
  if (before == after || before.empty() || after.empty()) return;
  warnings.push_back(StrFormat("The %s differ: %s before, %s after.", what, before, after));
}

std::string sources_of(const SpaceFigures& space) {
  std::vector<std::string> sources = space.sources;
  std::ranges::sort(sources);
  return absl::StrJoin(sources, " and ") +
         (space.min_block_bytes == 0 ? "" : " from " + format_size(space.min_block_bytes));
}

void compare_spaces(std::vector<std::string>& warnings, const std::string& name, const Sides& sides) {
  const auto [before, after] = sides;
  if (importing::is_of_snapshot(after->worst) && std::ranges::count(warnings, importing::snapshot_warning) == 0)
    warnings.emplace_back(importing::snapshot_warning);
  if (before == nullptr) return warnings.push_back(StrFormat("Only the run after has %s memory.", name));
  compare_settings(warnings, "sources of " + name + " memory", sources_of(before->worst), sources_of(after->worst));
  if (before->worst_rank != after->worst_rank &&
      !std::ranges::equal(before->worst.layers, after->worst.layers, {}, &LayerFigures::name, &LayerFigures::name)) {
    warnings.push_back(
        StrFormat("The %s peak has moved from rank %d to rank %d, which has other layers. --rank compares one rank.",
                  name, before->worst_rank, after->worst_rank));
  }
}

/// What may have lowered the later run's peak, although it finished.
void add_news(std::vector<std::string>& warnings, const RankFigures& earlier, const Merged& after) {
  for (const std::string& notice : after.ranks.front().adapter_notices) {
    if (std::ranges::count(earlier.adapter_notices, notice) == 0) warnings.push_back("New in the run after: " + notice);
  }
  const auto had_failure = [](const RankFigures& rank) { return !rank.failures.empty(); };
  if (const auto rank = std::ranges::find_if(after.ranks, had_failure); rank != after.ranks.end()) {
    warnings.push_back(
        StrFormat("In the run after, rank %d could not get %s.", rank->rank, format_size(rank->failures.back().bytes)));
  }
}

}  // namespace

Budget Budget::parse(const std::string& text, const std::string& what) {
  const std::string typed(absl::StripAsciiWhitespace(text));
  const bool is_share = typed.ends_with('%');
  // `5` could be either, and 5 bytes is never meant.
  const bool is_bare = typed.find_first_not_of("0123456789.") == std::string::npos;
  double number = 0;
  if (!is_share && !is_bare && absl::ascii_isalnum(typed.back())) return {parse_size(text, what)};
  if (absl::SimpleAtod(typed.substr(0, typed.size() - (is_share ? 1 : 0)), &number) && 0 <= number && number <= 1e9 &&
      (is_share || number == 0)) {
    return {0, number};
  }
  throw Error(what + ": '" + text + "' is not a share or a size with its unit; write it like 5% or 64MiB");
}

Bytes Budget::for_peak(Bytes before) const {
  if (!percent) return bytes;
  // A millionth of a byte more, so that 0.3% of 1,000 is 3 although no double holds 0.3.
  return static_cast<Bytes>(std::min(std::floor(static_cast<double>(before) * *percent / 100 + 1e-6), 0x1p62));
}

bool Diff::is_over_budget() const { return std::ranges::any_of(spaces, &SpaceDiff::is_over_budget); }

std::vector<LayerDiff> folded(std::vector<LayerDiff> layers) {
  const auto key = [](const LayerDiff& each) { return std::tuple(each.family, each.exists.before, each.exists.after); };
  std::vector<LayerDiff> families;
  for (const std::vector<LayerDiff>& members : grouped(std::move(layers), key)) {
    LayerDiff& sum = families.emplace_back(
        std::ranges::max(members, {}, [](const LayerDiff& member) { return std::abs(member.max_change()); }));
    if (members.size() == 1) continue;
    sum.name = sum.family;
    sum.count = members.size();
    sum.at_peak = {};
    for (const LayerDiff& member : members) sum.add_at_peak(member);
  }
  sort_by_change(families);
  return families;
}

Diff diff(const Merged& before, const Merged& after, const std::optional<Budget>& budget) {
  if (before.ranks.empty() || after.ranks.empty())
    throw Error("diff: nothing has been recorded for one of the reports");
  if (before.prediction || after.prediction) throw Error("diff: a predicted report cannot be compared");
  const auto view = [](const ReportOptions& options) { return std::tie(options.rank, options.space, options.depth); };
  if (view(before.options) != view(after.options))
    throw Error("diff: give both reports the same rank, space and depth");
  const bool as_one = compares_fullest_gpus(before, after);
  const BeforeAndAfter<Spaces> joined{as_one ? with_devices_as_one(before.spaces) : Spaces(),
                                      as_one ? with_devices_as_one(after.spaces) : Spaces()};

  Diff result{{before.ranks.front(), after.ranks.front()}, after.options};
  const auto& [earlier, later] = result.first_ranks;
  compare_settings(result.warnings, "targets", earlier.target, later.target);
  compare_settings(result.warnings, "rank counts", std::to_string(earlier.world_size),
                   std::to_string(later.world_size));
  for (const std::string& notice : notices_of(before)) result.warnings.push_back("Before: " + notice);
  for (const std::string& notice : notices_of(after)) result.warnings.push_back("After: " + notice);
  add_gaps(result.gaps, before, "before");
  add_gaps(result.gaps, after, "after");
  if (earlier.steps != 0 && later.steps == 0) result.gaps.emplace_back("The run after has ended no step.");
  add_news(result.warnings, earlier, after);
  for (const auto& [which, rank] : {std::pair("before", &earlier), {"after", &later}}) {
    if (const std::string why = why_no_sites(*rank); !why.empty())
      result.notes.push_back(StrFormat("Lines are not compared. The run %s has no sites, since %s.", which, why));
  }
  std::set<std::string> whole_libraries;
  for (const auto& [name, sides] :
       as_one ? paired_spaces(joined.before, joined.after) : paired_spaces(before.spaces, after.spaces)) {
    if (!is_watched(sides.before) && !is_watched(sides.after)) continue;
    // A space that is gone may only have lost its source. One that is new has grown from nothing.
    if (!is_watched(sides.after) || (sides.before != nullptr && !is_watched(sides.before))) {
      result.gaps.push_back(StrFormat("No source saw %s memory in the run %s, so it is not compared.", name,
                                      is_watched(sides.before) ? "after" : "before"));
      continue;
    }
    compare_spaces(result.warnings, name, sides);
    SpaceDiff& space = result.spaces.emplace_back(diff_of(name, sides, after.options.fold));
    if (result.notes.empty())
      space.lines = line_diffs(blocks_at_peak(sides.before), blocks_at_peak(sides.after), whole_libraries);
    if (budget) space.allowed = budget->for_peak(space.peak.before.bytes);
  }
  for (const std::string& library : whole_libraries) {
    result.notes.push_back(library +
                           " is compared as a whole. One run's build of it is gone, with its functions' names.");
  }
  if (result.spaces.empty()) {
    throw Error("diff: no memory was measured in both runs; use layermem run --malloc, or report allocations");
  }
  std::ranges::stable_sort(result.spaces, std::greater(), [](const SpaceDiff& space) {
    return std::max(space.peak.before.bytes, space.peak.after.bytes);
  });
  return result;
}

}  // namespace layermem::analysis
