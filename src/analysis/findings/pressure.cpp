#include "analysis/merged.hpp"
#include "analysis/one_offs.hpp"
#include "model/alarms.hpp"
#include "model/space.hpp"
#include "model/statistics.hpp"

#include <absl/strings/str_format.h>

namespace layermem::analysis {

/// One for each kind of space in which requests were tried again or failed, on the rank that had the most.
/// A tuner's are no shortage.
std::vector<Finding> find_pressure(const Merged& merged) {
  struct Counts {
    double retries = 0, failures = 0;
    [[nodiscard]] double all() const { return retries + failures; }
  };
  struct Worst {
    Counts counts;
    int rank = 0;
    std::string space;
    std::size_t ranks = 0;
    bool is_of_trials = false;
  };
  std::map<std::string, Worst> by_kind;
  for (const RankFigures& rank : merged.ranks) {
    if (rank.windows.empty() || is_dead(rank.state)) continue;  // a death has its own account
    std::map<std::string, Counts> by_space;
    for (std::size_t i = 0; i < rank.metrics.size(); ++i) {
      const std::optional<MemoryMetric> metric = memory_metric(rank.metrics[i]);
      const double count = rank.windows[run_window].all.of(i).value;
      if (metric < MemoryMetric::retries || count <= 0) continue;
      Counts& counts = by_space[rank.metrics[i].device];
      (metric == MemoryMetric::retries ? counts.retries : counts.failures) = count;
    }
    for (const auto& [space, counts] : by_space) {
      Worst& worst = by_kind[std::string(model::Space::of(space).vendor)];
      ++worst.ranks;
      // PyTorch retries each request before it gives up.
      const bool is_of_trials = !rank.failures.empty() && counts.retries <= counts.failures &&
                                std::ranges::all_of(rank.failures, [&](auto& f) { return is_failed_trial(f, rank); });
      if (worst.ranks == 1 ||
          std::pair(!is_of_trials, counts.all()) > std::pair(!worst.is_of_trials, worst.counts.all()))
        worst = {counts, rank.rank, space, worst.ranks, is_of_trials};
    }
  }
  std::vector<Finding> found;
  for (const auto& [kind, worst] : by_kind) {
    const auto [retries, failures] = worst.counts;
    found.push_back(
        {worst.is_of_trials ? "one_off" : "pressure", worst.rank, worst.space, "", 0,
         absl::StrFormat(
             "Rank %d had %s%s.%s", worst.rank, model::describe_pressure(retries, failures),
             worst.ranks > 1 ? absl::StrFormat(", the most of %d that had any", worst.ranks) : "",
             worst.is_of_trials
                 ? " All were caught in step 1, as when cudnn.benchmark tries workspaces. Later steps had none."
                 : "")});
  }
  return found;
}

}  // namespace layermem::analysis
