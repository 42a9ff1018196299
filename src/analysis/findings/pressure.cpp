#include "analysis/findings.hpp"
#include "analysis/windows.hpp"

#include <absl/strings/str_format.h>

namespace layermem::analysis {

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
      Worst& worst = by_kind[kind_of_device(space)];
      ++worst.ranks;
      if (counts.all() > worst.counts.all()) worst = {counts, rank.rank, space, worst.ranks};
    }
  }
  std::vector<Finding> found;
  for (const auto& [kind, worst] : by_kind) {
    const auto [retries, failures] = worst.counts;
    found.push_back(
        {"pressure", worst.rank, worst.space, "", 0,
         absl::StrFormat("Rank %d had %.0f allocation %s and %.0f out-of-memory error%s%s.", worst.rank, retries,
                         retries == 1 ? "retry" : "retries", failures, failures == 1 ? "" : "s",
                         worst.ranks > 1 ? absl::StrFormat(", the most of %d that had any", worst.ranks) : "")});
  }
  return found;
}

}  // namespace layermem::analysis
