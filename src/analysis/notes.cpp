// The sentences that say how far a report can be trusted.
#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "analysis/layers.hpp"
#include "analysis/summary.hpp"
#include "analysis/verdicts.hpp"
#include "import/replay.hpp"
#include "model/space.hpp"
#include "model/statistics.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

namespace layermem::analysis {
namespace {

constexpr std::size_t most_lines_of_a_kind = 5;

/// `rank 3`, or `ranks 0-2, 5`.
std::string ranks_named(const std::vector<int>& ranks) {
  constexpr std::size_t most_runs = 12;
  std::vector<std::string> runs;
  std::size_t i = 0;
  for (; i < ranks.size() && runs.size() < most_runs; ++i) {
    const int first = ranks[i];
    while (i + 1 < ranks.size() && ranks[i + 1] == ranks[i] + 1) ++i;
    runs.push_back(first == ranks[i] ? std::to_string(first) : absl::StrFormat("%d-%d", first, ranks[i]));
  }
  return (ranks.size() == 1 ? "rank " : "ranks ") + absl::StrJoin(runs, ", ") +
         (i < ranks.size() ? absl::StrFormat(" and %d more", ranks.size() - i) : "");
}

std::vector<std::string> first_few(std::vector<std::string> lines) {
  if (const std::size_t count = lines.size(); count > most_lines_of_a_kind) {
    lines.resize(most_lines_of_a_kind);
    lines.push_back(absl::StrFormat("%d more like these are in --format json.", count - lines.size()));
  }
  return lines;
}

/// Says each thing once, with the ranks that it holds for.
class Grouped {
 public:
  void add(const std::string& text, int rank) {
    std::vector<int>& ranks = ranks_[text];
    if (ranks.empty()) order_.push_back(text);
    if (const auto place = std::ranges::lower_bound(ranks, rank); place == ranks.end() || *place != rank)
      ranks.insert(place, rank);
  }

  [[nodiscard]] std::vector<std::string> lines() const {
    std::vector<std::string> lines;
    lines.reserve(order_.size());
    for (const std::string& text : order_) {
      lines.push_back("R" + ranks_named(ranks_.at(text)).substr(1) + ": " + text + ".");
    }
    return first_few(std::move(lines));
  }

 private:
  std::vector<std::string> order_;
  std::map<std::string, std::vector<int>> ranks_;
};

struct Count {
  std::uint64_t Quality::* count;
  const char* noun;
  const char* meaning;
};

constexpr std::array counts{
    Count{&Quality::dropped_events, "dropped event",
          "arguments that made no sense, a limit reached, or a stalled thread"},
    Count{&Quality::unknown_frees, "unknown free", "blocks older than the recording, or freed twice"},
    Count{&Quality::missed_frees, "missed free", "an address was allocated again while its block was live"},
    Count{&Quality::unbalanced_calls, "unbalanced call",
          "an exit without an enter, a call left open, or the end of a window that was not open"},
    Count{&Quality::unseen_declarations, "unseen declaration",
          "memory that no source saw, such as a block too small to follow"},
    Count{&Quality::split_steps, "split step",
          "longer than the journal, and settled in parts; totals are exact, but some roles were decided late"},
};

/// A sentence for each weight that a layer uses and another is charged for, the largest first.
std::vector<std::string> shared_weights(const SpaceAcross& space) {
  std::vector<std::pair<Bytes, std::string>> shared;
  for (const LayerAcross* layer : space.in_model_order()) {
    for (const TensorFigures& tensor : layer->figures.tensors) {
      if (tensor.role != Role::weight || tensor.owner.empty()) continue;
      shared.emplace_back(tensor.bytes, absl::StrFormat("%s %s, %s, is counted once, under %s.", layer->figures.name,
                                                        tensor.name, format_size(tensor.bytes), tensor.owner));
    }
  }
  std::ranges::stable_sort(shared, std::greater(), [](const auto& entry) { return entry.first; });
  std::vector<std::string> lines;
  lines.reserve(shared.size());
  for (auto& [bytes, line] : shared) lines.push_back(std::move(line));
  return first_few(std::move(lines));
}

/// Empty unless most of what is charged is unexplained, and an option would explain more.
std::string unseen_in(const SpaceFigures& space) {
  if (!space.reading) return "";
  const Reading& reading = *space.reading;
  const bool is_host = model::is_host(space.name);
  const Bytes rest = reading.untracked_bytes().value_or(0) - reading.code_bytes.value_or(0) -
                     reading.mapped_file_bytes.value_or(0) - reading.shared_bytes.value_or(0);
  // More than PyTorch or a GPU's context takes by itself.
  if (rest < Bytes{1536} << 20U || rest < reading.used_bytes / 4 ||
      std::ranges::count(space.sources, is_host ? "malloc" : "cupti") != 0)
    return "";
  return absl::StrFormat(
      "%s: no source follows %s. Record again with %s.", space.name, format_size(rest),
      is_host ? "--malloc to see NumPy's and other libraries' blocks" : "--cupti to see other libraries' blocks");
}

/// Each reason once, after the metrics that it holds for. The windows' table explains those of memory.
void add_unavailable(Grouped& lines, const RankFigures& rank) {
  std::map<std::string, std::set<std::string>> names;
  for (const MetricFigures& metric : rank.metrics) {
    if (!metric.unavailable.empty() && !memory_metric(metric)) names[metric.unavailable].insert(metric.name);
  }
  for (const auto& [reason, its] : names) lines.add(absl::StrJoin(its, ", ") + ": " + reason, rank.rank);
}

}  // namespace

std::vector<std::string> warnings_of(const Merged& merged) {
  Grouped unfinished;
  std::vector<const RankFigures*> ranks = deaths_in_order(merged);
  const bool has_deaths = !ranks.empty();
  for (const RankFigures& rank : merged.ranks) {
    if (!is_known_dead(rank) && !(exited_with_error(rank) && has_deaths) &&
        (rank.state != State::finished || !rank.notices.empty()))
      ranks.push_back(&rank);
  }
  for (const RankFigures* each : ranks) {
    const RankFigures& rank = *each;
    if (rank.notices.empty()) {
      unfinished.add(verb_of(rank.state) + (" " + where(rank)), rank.rank);
    } else {
      unfinished.add("the record ends after " + counted(rank.steps, "step") + "; " + absl::StrJoin(rank.notices, "; "),
                     rank.rank);
    }
  }
  std::vector<std::string> warnings = unfinished.lines();
  if (!merged.missing_ranks.empty()) {
    warnings.push_back("No readable profile of " + ranks_named(merged.missing_ranks) + ".");
  }
  std::ranges::move(notices_of(merged), std::back_inserter(warnings));
  const auto is_of_snapshot = [](const auto& space) { return importing::is_of_snapshot(space.second.worst); };
  if (std::ranges::any_of(merged.spaces, is_of_snapshot)) warnings.emplace_back(importing::snapshot_warning);
  std::ranges::move(silent_pool_warnings(merged), std::back_inserter(warnings));
  return warnings;
}

std::vector<Note> notes_of(const Merged& merged, std::span<const SpaceAcross* const> spaces) {
  std::vector<Note> notes;
  const auto add = [&](const char* label, std::string sentence) { notes.push_back({label, std::move(sentence)}); };
  if (const auto& prediction = merged.prediction) {
    for (const std::string& assumption : prediction->assumptions) add("assumed", assumption);
  }
  for (const SpaceAcross* space : spaces) {
    const SpaceFigures& figures = space->worst;
    if (figures.sources.empty()) continue;
    const Bytes least = figures.min_block_bytes;
    add("sources",
        absl::StrFormat("%s: %s%s.", figures.name, absl::StrJoin(figures.sources, ", "),
                        least <= 1 ? "" : "; system blocks under " + format_size(least) + " are not followed"));
    if (const std::string line = unseen_in(figures); !line.empty()) add("unseen", line);
    Bytes per_token = 0;
    for (const auto& [name, layer] : space->layers) per_token += kv_cache_bytes_per_token(layer.figures);
    if (per_token != 0) {
      add("KV cache", absl::StrFormat("%s: %s for each token of each sequence.", figures.name, format_size(per_token)));
    }
    for (const std::string& line : shared_weights(*space)) add("shared", line);
  }
  for (const auto& [count, noun, meaning] : counts) {
    std::uint64_t sum = 0;
    std::vector<int> ranks;
    for (const RankFigures& rank : merged.ranks) {
      sum += rank.quality.*count;
      if (rank.quality.*count != 0) ranks.push_back(rank.rank);
    }
    if (sum != 0) {
      add("quality", absl::StrFormat("%s on %s: %s.", counted(sum, noun), ranks_named(ranks), meaning));
      notes.back().is_minor = count == &Quality::split_steps;
    }
  }

  Grouped notices, failures, unavailable, targets, without_sites;
  for (const RankFigures& rank : merged.ranks) {
    for (const std::string& notice : rank.adapter_notices) notices.add(notice, rank.rank);
    add_unavailable(unavailable, rank);
    if (const std::string why = why_no_sites(rank); !why.empty() && !merged.prediction)
      without_sites.add("no sites, since " + why, rank.rank);
    if (!rank.target.empty()) targets.add(rank.target, rank.rank);
    const bool leads = merged.focus && merged.focus->rank == rank.rank;  // then its last is in the account of its death
    for (auto failure = rank.failures.rbegin(); failure != rank.failures.rend(); ++failure) {
      if (!leads || failure != rank.failures.rbegin()) failures.add(describe(*failure), rank.rank);
    }
  }
  if (const std::vector<std::string> lines = targets.lines(); lines.size() > 1) {
    add("targets", absl::StrJoin(lines, " "));
  }
  for (const std::string& line : without_sites.lines()) add("sites", line);
  for (const std::string& line : unavailable.lines()) add("n/a", line);
  for (const std::string& line : notices.lines()) add("notice", line);
  for (const std::string& line : failures.lines()) add("failure", line);
  return notes;
}

}  // namespace layermem::analysis
