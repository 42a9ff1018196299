#include "analysis/deaths.hpp"

#include "model/limits.hpp"
#include "model/space.hpp"

#include <algorithm>
#include <csignal>

namespace layermem::analysis {
namespace {

std::int64_t time_of(const RankFigures& rank) { return rank.ending ? rank.ending->time_ns : 0; }

}  // namespace

bool is_known_dead(const RankFigures& rank) { return is_dead(rank.state) && (rank.ending || rank.notices.empty()); }

bool exited_with_error(const RankFigures& rank) { return rank.state == State::finished && rank.ending; }

std::vector<const RankFigures*> deaths_in_order(const Merged& merged) {
  std::vector<const RankFigures*> dead;
  if (std::ranges::none_of(merged.ranks, is_known_dead)) return dead;
  for (const RankFigures& rank : merged.ranks) {
    if (is_known_dead(rank) || exited_with_error(rank)) dead.push_back(&rank);
  }
  std::ranges::stable_sort(dead, {}, [](const RankFigures* rank) { return time_of(*rank); });
  return dead;
}

const Failure* fatal_failure(const RankFigures& rank) {
  return is_dead(rank.state) && !rank.failures.empty() && !rank.failures.back().recovered ? &rank.failures.back()
                                                                                          : nullptr;
}

std::optional<Limit> limit_that_may_have_killed(const RankFigures& rank) {
  const auto host = std::ranges::find(rank.spaces, model::host_name, &SpaceFigures::name);
  if (rank.state != State::died || !rank.ending || rank.ending->exit_status ||
      rank.ending->signal.value_or(SIGKILL) != SIGKILL || host == rank.spaces.end()) {
    return std::nullopt;
  }
  const Bytes untouched = std::max<Bytes>(0, host->live_bytes - host->last_charged_bytes.value_or(host->live_bytes));
  std::optional<Limit> lowest;
  for (const Limit& limit : host->limits) {
    const bool is_near = limit.room_bytes() - untouched < limit.bytes / 10;
    if (is_shared(limit) && is_near && (!lowest || limit.bytes < lowest->bytes)) lowest = limit;
  }
  return lowest;
}

bool says_more(const RankFigures& a, const RankFigures& b) {
  const auto key = [](const RankFigures& rank) {
    Bytes live = 0;
    for (const SpaceFigures& space : rank.spaces) live = std::max(live, space.live_bytes);
    return std::tuple(rank.state == State::running, rank.state != State::out_of_memory,
                      !limit_that_may_have_killed(rank), time_of(rank), -live, rank.rank);
  };
  return key(a) < key(b);
}

}  // namespace layermem::analysis
