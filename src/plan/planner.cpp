#include "plan/planner.hpp"

#include "analysis/diff.hpp"
#include "analysis/merged.hpp"
#include "model/layer_names.hpp"
#include "plan/plan.hpp"
#include "support/sizes.hpp"

#include <absl/strings/ascii.h>

namespace layermem::planning {
namespace {

std::string trimmed(const std::string& text) { return std::string(absl::StripAsciiWhitespace(text)); }

void check_question(std::size_t runs, const PlanOptions& question) {
  const int asked = (question.set ? 1 : 0) + (question.vary ? 1 : 0) + (question.grid ? 1 : 0);
  if (question.vary && asked > 1) throw Error("--vary finds one value: give it neither --set nor --grid");
  if (asked == 0 && !question.fit) throw Error("plan needs --set TAG=VALUE, --fit SIZE --vary TAG, or --grid DxHxW");
  if (question.vary && !question.fit) throw Error("--vary needs --fit SIZE, the memory that a rank has");
  if (question.margin && !question.fit) throw Error("--margin needs --fit SIZE");
  if (question.set && question.set->find('=') == std::string::npos) {
    throw Error("--set: '" + *question.set + "' is not TAG=VALUE, such as batch=64");
  }
  if (question.vary && question.vary->find('=') != std::string::npos) {
    throw Error("--vary: '" + *question.vary + "' has a value; give the tag's name alone, or use --set");
  }
  if (runs < 2) throw Error("plan needs two runs or more, each in a directory of its own");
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
  if (!need.untracked_bytes) {
    warnings.emplace_back(
        "The runs did not measure what the system charges beside the blocks, so the need is too low.");
  }
  if (need.extended_bytes > need.bytes() / 10) {
    warnings.push_back("Of the untracked memory, " + format_size(need.extended_bytes) + " only extends a rise of " +
                       format_size(need.rise_bytes) +
                       " between the runs, which may be chance. Use runs further apart.");
  }
}

}  // namespace

Forecast Planner::forecast(const Model& model, const Features& features, const FeatureDoubts& doubts) {
  return planning::forecast(model, features, doubts);
}

Need Planner::need_of(const Model& model, const Features& features) { return planning::need_of(model, features); }

void Planner::add(Forecast rank, const Model& model) {
  rank.need.rank = rank.figures.rank;
  if (is_above(rank.need, prediction.need)) {
    prediction.need = std::move(rank.need);
    prediction.doubts = std::move(rank.doubts);
  }
  for (const std::string& warning : model.warnings) {
    if (std::ranges::count(merged.notices, warning) == 0) merged.notices.push_back(warning);
  }
  merge(merged, analysis::merged_from(std::move(rank.figures), merged.options));
}

Merged plan(const std::vector<std::filesystem::path>& runs, const PlanOptions& question, ReportOptions options,
            const OnProgress& on_progress) {
  check_question(runs.size(), question);
  Planner planner{{}, question.ignored_tags, on_progress, with_limit(question)};
  if (!on_progress) planner.on_progress = [](std::size_t /*done*/, std::size_t /*all*/) {};
  if (options.rank && !question.set && !question.vary && !question.grid) {
    throw Error("--rank needs --grid: the grids that --fit tries have different ranks");
  }
  options.pictures = false;
  planner.merged.options = std::move(options);
  const bool is_by_tag = (question.set && !question.grid) || question.vary;
  planner.runs = open_runs(runs, is_by_tag ? planner.merged.options.rank : std::nullopt);

  if (const std::optional<std::string>& set = question.set) {
    const std::size_t equals = set->find('=');
    if (question.grid) {
      planner.prediction.set_tag = trimmed(set->substr(0, equals));
      planner.prediction.set_value = set->substr(equals + 1);
      plan_by_grid(planner, question.grid);
    } else {
      plan_by_tag(planner, trimmed(set->substr(0, equals)), set->substr(equals + 1));
    }
  } else if (question.vary) {
    plan_by_tag(planner, trimmed(*question.vary), std::nullopt);
  } else {
    plan_by_grid(planner, question.grid);
  }
  planner.prediction.doubts = listed_doubts(planner.prediction.doubts, planner.merged.options.depth);
  warn_of_need(planner.prediction, planner.merged.notices);
  for (const Run& run : planner.runs) {
    for (const std::string& notice : run.files.notices) planner.merged.notices.push_back(run.name + ": " + notice);
  }
  if (const std::optional<int> rank = planner.merged.options.rank) {
    planner.merged.notices.push_back("The answer is for rank " + std::to_string(*rank) +
                                     " alone. Another may need more.");
  }
  planner.merged.prediction = std::move(planner.prediction);
  sum_global_shapes(planner.merged);
  return std::move(planner.merged);
}

}  // namespace layermem::planning
