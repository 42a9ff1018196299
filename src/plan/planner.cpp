#include "plan/planner.hpp"

#include "analysis/diff.hpp"
#include "analysis/merged.hpp"
#include "import/files.hpp"
#include "model/layer_names.hpp"
#include "model/private_pools.hpp"
#include "model/space.hpp"
#include "plan/allocator_advice.hpp"
#include "plan/plan.hpp"
#include "support/sizes.hpp"

#include <absl/strings/ascii.h>

namespace layermem::planning {
namespace {

std::string trimmed(const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); }

void check_question(std::size_t runs, const PlanOptions& question, bool has_what_ifs) {
  const int asked = (question.set ? 1 : 0) + (question.vary ? 1 : 0) + (question.grid ? 1 : 0);
  if (question.vary && asked > 1) throw Error("--vary finds one value: give it neither --set nor --grid");
  const bool is_as_it_is = has_what_ifs && asked == 0 && runs == 1;
  if (asked == 0 && !question.fit && !is_as_it_is) {
    throw Error(
        has_what_ifs
            ? "a what-if alone needs exactly one run; with several, add --set TAG=VALUE or --grid DxHxW"
            : "plan needs --set TAG=VALUE, --fit SIZE --vary TAG, --grid DxHxW, or a what-if such as --checkpoint");
  }
  if (question.vary && !question.fit) throw Error("--vary needs --fit SIZE, the memory that a rank has");
  if (question.margin && !question.fit) throw Error("--margin needs --fit SIZE");
  if (question.set && (question.set->find('=') == std::string::npos || trimmed(*question.set).starts_with('='))) {
    throw Error("--set: '" + *question.set + "' is not TAG=VALUE, such as batch=64");
  }
  if (question.vary && question.vary->find('=') != std::string::npos) {
    throw Error("--vary: '" + *question.vary + "' has a value; give the tag's name alone, or use --set");
  }
  if (runs < 2 && !is_as_it_is)
    throw Error(
        "plan needs two runs or more, each in a directory of its own; of one run, ask a what-if such as --allocator "
        "default");
}

void check_for_snapshot(const Run& run, const WhatIfs& what_ifs, bool is_as_it_is) {
  const bool is_possible =
      is_as_it_is && what_ifs.checkpoint.empty() && !what_ifs.chunk_loss && !what_ifs.optimizer_step;
  if (is_possible || !importing::is_snapshot(run.files.by_rank.begin()->second)) return;
  throw Error(run.name +
              ": a snapshot has no tags, shapes or modules, so plan can try only --allocator and --shard-optimizer, on "
              "one run. For the rest, record the job with layermem run");
}

Prediction with_limit(const PlanOptions& question) {
  Prediction prediction{.is_searched = !question.set && !question.grid};
  if (!question.fit) return prediction;
  const Bytes limit = parse_size(*question.fit, "--fit");
  prediction.limit_bytes = limit;
  prediction.margin_bytes = analysis::Budget::parse(question.margin.value_or("5%"), "--margin").for_peak(limit);
  if (prediction.margin_bytes >= limit) {
    throw Error(limit == 0 ? "--fit: the size must be above 0" : "--margin leaves nothing of " + format_size(limit));
  }
  return prediction;
}

/// Rolled up, the most is only a lower bound: the layers' own fall at different moments.
std::vector<Doubt> listed_doubts(const std::vector<Doubt>& doubts, int depth) {
  std::map<std::string, Doubt> by_name;
  for (const Doubt& doubt : doubts) {
    const std::string name(depth == 0 ? doubt.layer : ancestor_at(doubt.layer, depth));
    Doubt& sum = by_name.try_emplace(name, Doubt{name}).first->second;
    sum.at_peak_bytes += doubt.at_peak_bytes;
    sum.max_bytes = std::max({sum.max_bytes, doubt.max_bytes, sum.at_peak_bytes});
    for (const std::string& reason : doubt.reasons) {
      if (std::ranges::count(sum.reasons, reason) == 0) sum.reasons.push_back(reason);
    }
  }
  std::vector<Doubt> listed;
  listed.reserve(by_name.size());
  for (auto& [name, doubt] : by_name) listed.push_back(std::move(doubt));
  std::ranges::stable_sort(listed, std::greater(),
                           [](const Doubt& d) { return std::pair(d.at_peak_bytes, d.max_bytes); });
  return listed;
}

void warn_of_need(const Prediction& plan, std::vector<std::string>& warnings) {
  const Need& need = plan.need;
  const auto elsewhere = [](const Doubt& doubt) { return doubt.max_bytes - doubt.at_peak_bytes; };
  if (const auto most = std::ranges::max_element(plan.doubts, {}, elsewhere);
      most != plan.doubts.end() && elsewhere(*most) > std::max(plan.doubtful_bytes(), need.peak_bytes / 10)) {
    warnings.push_back("At another moment " + format_size(most->max_bytes) + " of " + most->layer +
                       " is less certain, which may move the peak.");
  }
  if (!need.untracked_bytes && !plan.is_peak_only) {
    warnings.emplace_back(
        "The runs did not measure what the system charges beside the blocks, so the need is too low.");
  }
  if (need.extended_bytes > need.bytes() / 10) {
    warnings.push_back("Of the untracked memory, " + format_size(need.extended_bytes) + " only extends a rise of " +
                       format_size(need.rise_bytes) +
                       " between the runs, which may be chance. Use runs further apart.");
  }
}

void add_subject(std::vector<Subject>& subjects, const Subject& subject, int rank, int world_size) {
  const auto rating = [](const Subject& each) {
    return std::pair(model::is_device(each.schedule.space), each.peak + each.overhead);
  };
  const auto place = std::ranges::lower_bound(subjects, rating(subject), std::greater(), rating);
  // Where the optimizer is sharded, ranks that are alike now will differ.
  const bool is_known = world_size > std::ssize(subjects) + static_cast<int>(most_subjects) / 2 &&
                        std::ranges::count(subjects, subject.peak, &Subject::peak) != 0;
  if (is_known || static_cast<std::size_t>(place - subjects.begin()) >= most_subjects) return;
  Schedule& added = subjects.insert(place, subject)->schedule;
  std::tie(added.rank, added.world_size) = std::pair(rank, world_size);
  while (subjects.size() > most_subjects || rating(subjects.back()).first != rating(subjects.front()).first)
    subjects.pop_back();
}

Planner predicted(const std::vector<std::filesystem::path>& runs, const PlanOptions& question, Replay replay,
                  const ReportOptions& options, const OnProgress& on_progress, bool is_advised, bool of_every_step) {
  Planner planner{{}, question.ignored_tags, on_progress, with_limit(question)};
  if (!on_progress) planner.on_progress = [](std::size_t /*done*/, std::size_t /*all*/) {};
  planner.replay = std::move(replay);
  planner.merged.options = options;
  Prediction& prediction = planner.prediction;
  std::tie(prediction.is_advised, prediction.is_peak_only) = std::pair(is_advised, planner.replay.what_ifs.peak_only);
  const bool is_as_it_is = runs.size() == 1, is_by_tag = (question.set && !question.grid) || question.vary;
  if (options.rank && !is_as_it_is && !is_by_tag && !question.grid) {
    throw Error("--rank needs --grid: the grids that --fit tries have different ranks");
  }
  if (prediction.limit_bytes) planner.replay.most = *prediction.limit_bytes - prediction.margin_bytes;
  planner.runs = open_runs(runs, is_by_tag || is_as_it_is ? options.rank : std::nullopt, of_every_step);
  const std::string set = question.set.value_or("=");
  const std::string tag = trimmed(set.substr(0, set.find('='))), value = set.substr(set.find('=') + 1);
  for (const Run& run : planner.runs) check_for_snapshot(run, planner.replay.what_ifs, is_as_it_is);
  if (is_as_it_is) {
    prediction.is_searched = false;
    plan_one_run(planner, is_advised);
  } else if (is_by_tag) {
    plan_by_tag(planner, question.vary ? trimmed(*question.vary) : tag,
                question.vary ? std::nullopt : std::optional(value));
  } else {
    std::tie(prediction.set_tag, prediction.set_value) = std::pair(tag, value);
    plan_by_grid(planner, question.grid);
  }
  return planner;
}

/// Settings change no block, so one run can try them on all its kept steps.
bool is_for_every_step(std::size_t runs, const WhatIfs& what_ifs) {
  return runs == 1 && what_ifs.allocator && !has_any(what_ifs);
}

void list_allocator(Planner& planner) {
  Prediction& prediction = planner.prediction;
  const Need& need = prediction.need;
  if (!need.allocator) {
    throw Error("--allocator: PyTorch's caching allocator did not serve " + need.space +
                ", or an earlier release made the profile");
  }
  if (need.allocator->is_recorded_setting) return;
  analysis::AdviceList& advice = prediction.advice;
  if (advice.before_bytes == 0) advice = {{}, need.peak_bytes, need.rank, need.space};
  const Bytes peak = advice.entries.empty() ? advice.before_bytes : advice.entries.back().peak_bytes;
  advice.entries.push_back(advice_on_allocator(*need.allocator, peak));
}

Merged plan_with(const std::vector<std::filesystem::path>& runs, const PlanOptions& question, const WhatIfs& what_ifs,
                 const ReportOptions& options, const OnProgress& on_progress, bool is_advised, bool of_every_step) {
  const bool keeps_subject = (is_advised || has_any(what_ifs)) && !of_every_step;
  Planner planner = predicted(runs, question, {what_ifs, keeps_subject, options.pictures}, options, on_progress,
                              is_advised, of_every_step);
  planner.replay.outcomes.require_applied(what_ifs);
  if (!planner.subjects.empty()) planner.prediction.advice = listed_changes(planner.subjects, what_ifs);
  if (what_ifs.allocator) list_allocator(planner);
  const auto is_torn = [](const Subject& each) { return each.schedule.has_torn_passes(); };
  if (is_advised && std::ranges::any_of(planner.subjects, is_torn)) {
    planner.merged.notices.emplace_back(
        "The profile has kept only parts of its long steps, so no checkpoint was tried. Record with a higher "
        "LAYERMEM_JOURNAL_EVENTS.");
  }
  planner.prediction.doubts = listed_doubts(planner.prediction.doubts, options.depth);
  warn_of_need(planner.prediction, planner.merged.notices);
  for (const Run& run : planner.runs) {
    for (const std::string& notice : run.files.notices) planner.merged.notices.push_back(run.name + ": " + notice);
  }
  if (const std::optional<int> rank = options.rank) {
    planner.merged.notices.push_back("The answer is for rank " + std::to_string(*rank) +
                                     " alone. Another may need more.");
  }
  planner.merged.prediction = std::move(planner.prediction);
  sum_global_shapes(planner.merged);
  return std::move(planner.merged);
}

Bytes highest_peak(const std::filesystem::path& run) {
  Bytes peak = 0;
  for (const auto& each : analysis::load(run, {.brief = true, .pictures = false}).standings)
    peak = std::max(peak, each.peak_bytes);
  return peak;
}

/// The cheapest changes that fit, where the cache is known only once they are chosen. It tries ever more for that.
WhatIfs changes_that_fit(const std::vector<Subject>& subjects, Bytes most, const std::set<std::string>& kinds,
                         const Predict& predict) {
  WhatIfs changes;
  for (const Bytes share : {200, 32, 10, 4}) {
    std::vector<Subject> assumed = subjects;
    for (Subject& each : assumed) {
      if (each.modelled_cache) each.overhead += std::min(each.peak, most) / share - *each.modelled_cache;
    }
    changes = choose_changes(assumed, most, kinds);
    const Prediction with = predict(changes);
    if (kinds.contains(allocator_kind)) changes.allocator = choose_settings(with, changes, false, predict);
    if (with.fits() || changes.allocator) break;
  }
  return changes;
}

WhatIfs chosen_for(const Planner& before, const std::set<std::string>& kinds, const Predict& predict) {
  const Prediction& as_it_is = before.prediction;
  std::optional<Bytes> most = before.replay.most;
  // No change is known to be enough then, so it lists those that help.
  if (as_it_is.unreplayed_bytes != 0 && !as_it_is.fits()) most.reset();
  const bool is_modelled = as_it_is.need.allocator && !as_it_is.is_peak_only;
  if (most && is_modelled)
    return as_it_is.fits() ? WhatIfs{} : changes_that_fit(before.subjects, *most, kinds, predict);
  WhatIfs changes = choose_changes(before.subjects, most, kinds);
  if (is_modelled && kinds.contains(allocator_kind))
    changes.allocator = choose_settings(predict(changes), changes, true, predict);
  return changes;
}

/// Whether PyTorch's allocator served a GPU of the run, and whether each rank has a step that ended.
std::pair<bool, bool> has_allocator_and_steps(const std::filesystem::path& run, const ReportOptions& brief) {
  const Merged merged = analysis::load(run, brief);
  return {std::ranges::any_of(merged.spaces,
                              [](const auto& each) { return each.second.worst.allocator_settings.has_value(); }),
          std::ranges::all_of(merged.ranks, &RankFigures::steps)};
}

}  // namespace

Forecast Planner::forecast(const Model& model, const Features& features, const FeatureDoubts& doubts) {
  return planning::forecast(model, features, doubts, replay);
}

Need Planner::need_of(const Model& model, const Features& features) {
  return planning::need_of(model, features, replay);
}

void Planner::add(Forecast rank, const Model& model) {
  rank.need.rank = rank.figures.rank;
  if (rank.subject) add_subject(subjects, *rank.subject, rank.figures.rank, rank.figures.world_size);
  // Only the worst rank's steps are shown.
  const auto own = std::ranges::find(rank.figures.spaces, rank.need.space, &SpaceFigures::name);
  const auto across = merged.spaces.find(rank.need.space);
  if (across != merged.spaces.end() && own->peak_bytes <= across->second.worst.peak_bytes) rank.steps.clear();
  if (is_above(rank.need, prediction.need)) {
    prediction.need = std::move(rank.need);
    prediction.doubts = std::move(rank.doubts);
  }
  std::vector<std::string> warnings = model.warnings;
  if (std::ranges::any_of(model.base->figures.spaces, rests_on_private_pools)) {
    warnings.emplace_back(
        "Private pools, such as CUDA graphs', are not modelled, so this may be far off. Plan from runs without them.");
  }
  constexpr const char* no_trials =
      "The trials of a tuner in step 1, such as cudnn.benchmark's, are left out. They take only what is free.";
  if (std::ranges::any_of(model.spaces, [](const SpaceModel& space) { return space.base.lacks_trials; }))
    add_once(prediction.assumptions, no_trials);
  for (const SpaceModel& space : model.spaces) {
    if (!space.allocator) continue;
    if (!space.allocator->settings && !replay.what_ifs.allocator)
      warnings.push_back("PyTorch's allocator is not replayed, because " + space.allocator->why_not + ".");
    if (const Bytes cap = space.allocator->room.cap;
        cap < std::min(replay.most.value_or(0), CachingAllocator::unlimited))
      warnings.push_back("The job capped PyTorch's allocator at " + format_size(cap) +
                         ". --fit takes that cap as lifted.");
  }
  for (const std::string& warning : warnings) add_once(merged.notices, warning);
  Merged one = analysis::merged_from(std::move(rank.figures), merged.options, std::move(rank.steps));
  for (analysis::Detail& detail : one.details) {
    if (detail.steps.size() < 2) continue;
    detail.step_before = std::move(detail.steps.back());
    detail.steps.pop_back();
  }
  merge(merged, std::move(one));
}

Merged plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question, const WhatIfs& what_ifs,
            const ReportOptions& options, const OnProgress& on_progress) {
  check_question(runs.size(), question, has_any(what_ifs) || what_ifs.allocator);
  return plan_with(runs, question, checked(what_ifs), options, on_progress, false,
                   is_for_every_step(runs.size(), what_ifs));
}

Merged advise(std::vector<std::filesystem::path> runs, const AdviseOptions& question, const ReportOptions& options,
              const OnProgress& on_progress) {
  const PlanOptions& asked = question.question;
  if (asked.vary) throw Error("advise does not vary a tag; use --set, or layermem plan --vary with what-ifs");
  const std::set<std::string> kinds = kinds_named(question.only);
  const bool picks_run = runs.size() > 1 && !asked.set && !asked.grid;
  if (picks_run) runs = {std::ranges::max(runs, {}, highest_peak)};
  check_question(runs.size(), asked, true);
  ReportOptions brief = options;
  std::tie(brief.brief, brief.pictures) = std::pair(true, false);
  const auto predictor = [&](bool of_every_step) -> Predict {
    return [&, of_every_step](const WhatIfs& tried) {
      return predicted(runs, asked, {tried}, brief, on_progress, true, of_every_step).prediction;
    };
  };
  WhatIfs changes;
  bool of_every_step = false, no_setting_fits = false;
  if (runs.size() == 1 && kinds.contains(allocator_kind) && !question.peak_only) {
    const auto [has_allocator, has_steps] = has_allocator_and_steps(runs.front(), brief);
    const Prediction as_it_is = has_allocator ? predictor(true)({}) : Prediction{};
    changes.allocator = choose_settings(as_it_is, {}, kinds.size() == 1, predictor(true));
    no_setting_fits = as_it_is.need.is_refused() && !changes.allocator;
    of_every_step = changes.allocator || (as_it_is.need.allocator && (kinds.size() == 1 || !has_steps));
  }
  if (!of_every_step) {
    const Replay as_it_is{{.peak_only = question.peak_only}, true};
    changes = chosen_for(predicted(runs, asked, as_it_is, brief, on_progress, true, false), kinds, predictor(false));
  }
  changes.peak_only = question.peak_only;
  Merged merged = plan_with(runs, asked, changes, options, on_progress, true, of_every_step);
  if (no_setting_fits)
    merged.notices.emplace_back(
        "A setting of the allocator is not enough: expandable_segments and max_split_size_mb were tried.");
  if (picks_run)
    merged.notices.push_back("The advice is for " + runs.front().string() +
                             ", which has the highest peak of the runs.");
  return merged;
}

}  // namespace layermem::planning
