// What planning by a tag and planning by a grid share.
#pragma once

#include "analysis/load.hpp"
#include "plan/model.hpp"

namespace layermem::planning {

using analysis::GridNeed, analysis::Merged, analysis::OnProgress, analysis::Prediction;

/// Gathers the predicted ranks.
struct Planner {
  std::vector<Run> runs;
  std::vector<std::string> ignored_tags;
  OnProgress on_progress;  // never empty
  Prediction prediction;
  Merged merged{};
  Replay replay{};
  /// The ranks with the highest needs as they are, and one of those that are alike.
  std::vector<Subject> subjects{};

  [[nodiscard]] bool ignores(const std::string& tag) const { return std::ranges::count(ignored_tags, tag) != 0; }
  [[nodiscard]] Forecast forecast(const Model& model, const Features& features, const FeatureDoubts& doubts = {});
  [[nodiscard]] Need need_of(const Model& model, const Features& features);
  void add(Forecast rank, const Model& model);
};

/// For warnings and assumptions, which many ranks may share.
inline void add_once(std::vector<std::string>& lines, const std::string& line) {
  if (std::ranges::count(lines, line) == 0) lines.push_back(line);
}

inline constexpr std::size_t most_subjects = 16;

/// One run as it is. With `only_highest`, the ranks that can hold the peak.
void plan_one_run(Planner& planner, bool only_highest);
/// With no value, each finds the one that fits the prediction's limit.
void plan_by_tag(Planner& planner, const std::string& tag, const std::optional<std::string>& value);
void plan_by_grid(Planner& planner, const std::optional<std::string>& grid);

}  // namespace layermem::planning
