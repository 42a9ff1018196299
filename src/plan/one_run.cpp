// What-ifs and advice from one run.
#include "analysis/deaths.hpp"
#include "model/private_pools.hpp"
#include "model/space.hpp"
#include "plan/plan.hpp"
#include "plan/planner.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

namespace layermem::planning {
namespace {

/// The rank that died, and one for each of the highest peaks. Those with equal peaks are taken to be alike.
std::vector<int> highest_ranks(const Run& run, const std::string& space, Bytes& next_peak) {
  const Merged merged = analysis::load(run.name, {.space = space, .brief = true, .pictures = false});
  std::map<std::pair<bool, Bytes>, int, std::greater<>> by_peak;
  for (const analysis::Standing& each : merged.standings)
    by_peak.try_emplace({each.peak_bytes != 0 && model::is_device(each.space), each.peak_bytes}, each.rank);
  std::set<int> ranks;
  if (merged.focus && last_failure(*merged.focus) != nullptr) ranks.insert(merged.focus->rank);
  for (const auto& [peak, rank] : by_peak) {
    if (peak.first != by_peak.begin()->first.first) break;
    if (ranks.size() == most_subjects) {
      next_peak = peak.second;
      break;
    }
    ranks.insert(rank);
  }
  return {ranks.begin(), ranks.end()};
}

/// A GPU's memory is what runs out.
const SpaceFigures* fullest_space(const Merged& merged, int& rank) {
  const SpaceFigures* fullest = nullptr;
  const auto consider = [&](const SpaceFigures& space, int its_rank) {
    if (!space.peak_at ||
        (fullest != nullptr && !is_above({space.name, 0, space.peak_bytes}, {fullest->name, 0, fullest->peak_bytes})))
      return;
    std::tie(fullest, rank) = std::pair(&space, its_rank);
  };
  if (merged.focus && analysis::is_known_dead(*merged.focus)) {
    for (const SpaceFigures& space : merged.focus->spaces) consider(space, merged.focus->rank);
  } else {
    for (const auto& [name, space] : merged.spaces) consider(space.worst, space.worst_rank);
  }
  return fullest;
}

/// What the rank held or asked for, if that is more than in the steps that are replayed; else 0.
Bytes unreplayed_peak(const Model& model, const std::string& name) {
  const SpaceModel& space =
      *std::ranges::find(model.spaces, name, [](const SpaceModel& each) { return each.figures->name; });
  Bytes most = peak_to_replay(*space.figures, space.base);
  if (const Failure* fatal = last_failure(model.base->figures); fatal != nullptr && fatal->space == name)
    most = std::max(most, std::min(fatal->live_bytes, most_predicted) + std::min(fatal->bytes, most_predicted));
  return most - most / 100 > std::ranges::max(space.base.peaks) ? most : 0;
}

/// What a replay of every kept step cannot know.
void add_limits_of_replay(Planner& planner, const Model& model, const Need& need) {
  const Rank& rank = *model.base;
  const auto starts_late = [](const SpaceModel& space) { return !space.base.steps.front().older_segments.empty(); };
  if (need.allocator && need.allocator->fails_as_recorded && !need.allocator->is_recorded_setting &&
      std::ranges::any_of(model.spaces, starts_late)) {
    add_once(planner.merged.notices,
             "What is older than the recording is allocated in one go, so the saving may be too high.");
  }
  const auto lacks_steps = [](const SpaceModel& space) {
    return space.base.steps.back().number > space.base.steps.size();
  };
  if (need.allocator && need.is_refused() && !need.allocator->is_recorded_setting &&
      std::ranges::any_of(model.spaces, lacks_steps)) {
    add_once(
        planner.merged.notices,
        "The profile keeps only a few steps. If the others had other sizes, the cache may have come out otherwise.");
  }
  if (last_failure(rank.figures) == nullptr || need.is_refused()) return;
  if (rank.figures.steps == 0) {
    add_once(planner.merged.notices,
             "The replay stops at the request that failed. The rest of that step may need more.");
  } else {
    add_once(planner.prediction.assumptions,
             "After the request that failed, the job needs no more than in the step before.");
  }
}

/// Step 1, and that of the peak or else the latest.
std::vector<const ledger::KeptStep*> whole_steps(const analysis::Detail& detail, const RankFigures& rank,
                                                 const SpaceFigures& space) {
  std::map<std::uint64_t, const ledger::KeptStep*> whole;
  for (const ledger::KeptStep& step : detail.steps) {
    if (step.number <= rank.steps && step.is_compact) whole[step.number] = &step;
  }
  std::vector<const ledger::KeptStep*> steps;
  if (const auto first = whole.extract(1)) steps.push_back(first.mapped());
  const auto peak = whole.find(space.peak_at.value_or(Moment{}).step);
  if (!whole.empty()) steps.push_back(peak != whole.end() ? peak->second : whole.rbegin()->second);
  return steps;
}

}  // namespace

void plan_one_run(Planner& planner, bool only_highest) {
  const Run& run = planner.runs.front();
  const ReportOptions& options = planner.merged.options;
  std::vector<int> ranks;
  ranks.reserve(run.files.by_rank.size());
  for (const auto& [rank, file] : run.files.by_rank) ranks.push_back(rank);
  Bytes next_peak = 0;
  if (options.rank) {
    ranks = {*options.rank};
  } else if (only_highest && ranks.size() > most_subjects) {
    ranks = highest_ranks(run, options.space, next_peak);
    planner.prediction.assumptions.push_back(
        absl::StrFormat("Only %d of the ranks were replayed, one for each of the highest peaks.", ranks.size()));
  }
  for (std::size_t done = 0; const int number : ranks) {
    planner.on_progress(done++, ranks.size());
    const Rank rank = read_rank(run, number);
    const Model model = model_of(rank, options.space);
    Forecast predicted = planner.forecast(model, {1});
    Bytes& unreplayed = planner.prediction.unreplayed_bytes;
    unreplayed = std::max(unreplayed, unreplayed_peak(model, predicted.need.space));
    if (run.replays_every_step) add_limits_of_replay(planner, model, predicted.need);
    planner.add(std::move(predicted), model);
  }
  if (next_peak > planner.prediction.need.peak_bytes) {
    planner.merged.notices.push_back("The ranks that were not replayed peak at up to " + format_size(next_peak) +
                                     ". The changes may save less there; --rank tries one.");
  }
}

analysis::AdviceList advice_in(const Merged& merged) try {
  if (merged.prediction) return merged.prediction->advice;
  int number = 0;
  const SpaceFigures* space = fullest_space(merged, number);
  const auto detail = std::ranges::find(merged.details, number, &analysis::Detail::rank);
  const auto rank = std::ranges::find(merged.ranks, number, &RankFigures::rank);
  if (space == nullptr || detail == merged.details.end() || detail->names_and_types.empty() ||
      rank == merged.ranks.end())
    return {};
  const std::vector<const ledger::KeptStep*> steps = whole_steps(*detail, *rank, *space);
  if (steps.empty() || rests_on_private_pools(*space)) return {};

  SpaceFigures by_id{.name = space->name};
  for (const auto& [name, type] : detail->names_and_types) by_id.layers.push_back({.name = name, .type = type});
  const Blocks blocks = blocks_of(by_id, steps, died_in_step_2(*rank));
  const auto is_output = [](const Event& event) {
    return event.change.kind == ledger::Change::link && event.change.how() == journal::Link::output;
  };
  const Bytes peak = std::ranges::max(blocks.peaks);
  // Changes to other steps would not lower the peak. A job that died has nothing better to go by.
  const Bytes measured = peak_to_replay(*space, blocks);
  const bool has_peak = peak >= measured - measured / 100 || ended_badly(*rank);
  if (!has_peak || peak > most_predicted || std::ranges::none_of(blocks.events, is_output)) return {};
  const std::array subjects{Subject{schedule_of(blocks, blocks.events, by_id, *rank), peak}};
  analysis::AdviceList advice = listed_changes(subjects, choose_changes(subjects, std::nullopt, kinds_named({})));
  const bool is_torn = subjects.front().schedule.has_torn_passes();
  return is_torn && advice.entries.empty() ? analysis::AdviceList{} : std::move(advice);
} catch (const Error&) {  // a step that makes no sense, which a report does not need
  return {};
}

}  // namespace layermem::planning
