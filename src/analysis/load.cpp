#include "analysis/load.hpp"

#include "analysis/summary_reader.hpp"
#include "import/files.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>

namespace layermem::analysis {
namespace {

/// Of the ranks in full. The rest go to a temporary file.
constexpr std::size_t most_bytes_in_memory = 4U << 20U;

void set_aside(StoredRank& stored, std::shared_ptr<Spool>& spool) try {
  if (!spool) spool = std::make_shared<Spool>();
  stored = {stored.rank, {}, spool, spool->add(stored.bytes)};
  stored.bytes.shrink_to_fit();
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): it stays in memory
}

/// Most ranks have the first one's layers. Growing a list for each would take twice the room, and leave holes.
void reserve_for(std::size_t ranks, Merged& first) {
  for (auto& [name, space] : first.spaces) {
    for (auto& [layer_name, layer] : space.layers) {
      layer.max_bytes.reserve(ranks);
      if (!layer.ranks.empty()) layer.ranks.reserve(ranks);
    }
  }
}

}  // namespace

Merged load(const std::filesystem::path& path, const ReportOptions& options, const OnProgress& on_progress) {
  profile::RunFiles run = importing::find_run(path);
  if (options.rank && !run.by_rank.contains(*options.rank)) {
    throw Error(absl::StrFormat("%s: no profile of rank %d; the lowest rank is %d and the highest %d", path.string(),
                                *options.rank, run.by_rank.begin()->first, run.by_rank.rbegin()->first));
  }

  Merged merged;
  merged.options = options;
  std::set<std::string> spaces;
  SummaryReader reader;
  std::shared_ptr<Spool> spool;
  std::size_t stored_bytes = 0;
  for (std::size_t done = 0; const auto& [rank, file] : run.by_rank) {
    if (options.rank && rank != *options.rank) continue;
    if (on_progress) on_progress(done++, options.rank ? 1 : run.by_rank.size());
    if (reader.try_merge(merged, file)) continue;
    ledger::SavedState rank_so_far;
    try {
      profile::Profile profile = importing::read_rank(file, rank);
      rank_so_far = std::move(profile.state);
      if (!profile.damage.empty()) run.notices.push_back(std::move(profile.damage));
    } catch (const Error& error) {
      run.missing_ranks.push_back(rank);
      run.notices.emplace_back(error.what());
      continue;
    }
    for (const SpaceFigures& space : rank_so_far.figures.spaces) spaces.insert(space.name);
    Merged one = merged_from(std::move(rank_so_far.figures), options, std::move(rank_so_far.steps));
    for (StoredRank& stored : one.stored) {
      stored_bytes += stored.bytes.size();
      if (!merged.ranks.empty() && stored_bytes > most_bytes_in_memory) set_aside(stored, spool);
    }
    if (merged.ranks.empty() && !options.rank) reserve_for(run.by_rank.size(), one);
    merge(merged, std::move(one));
  }
  if (merged.ranks.empty()) throw Error(run.notices.back());
  if (merged.spaces.empty()) {
    throw Error(absl::StrFormat("%s: no space '%s'; the run has %s", path.string(), options.space,
                                absl::StrJoin(spaces, ", ")));
  }
  for (RankFigures& rank : merged.ranks) rank.world_size = run.world_size;
  if (merged.focus) merged.focus->world_size = run.world_size;
  std::ranges::sort(run.missing_ranks);
  merged.missing_ranks = std::move(run.missing_ranks);
  merged.notices = std::move(run.notices);
  sum_global_shapes(merged);
  return merged;
}

}  // namespace layermem::analysis
