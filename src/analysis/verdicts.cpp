#include "analysis/verdicts.hpp"

#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "analysis/one_offs.hpp"
#include "model/layer_names.hpp"
#include "model/limits.hpp"
#include "model/space.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <csignal>

namespace layermem::analysis {
namespace {

using absl::StrFormat;

const char* word_for(Activity activity) { return activity == Activity::setup ? "set-up" : name_of(activity); }

std::string name_of_signal(int signal) {
  const std::map<int, const char*> names{{SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"},
                                         {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},
                                         {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"},
                                         {SIGPIPE, "SIGPIPE"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}};
  return names.contains(signal) ? names.at(signal) : "signal " + std::to_string(signal);
}

std::string verdict_on_pools(const Failure& failure, Bytes cached) {
  std::vector<std::string> pins;
  pins.reserve(failure.pins.size());
  for (const Pin& pin : failure.pins) {
    pins.push_back(StrFormat("%s of %s (%s)", format_size(pin.bytes), pin.layer, name_of(pin.role)));
  }
  const std::string hole = format_size(failure.largest_hole_bytes);
  if (failure.cause == Cause::fragmented) {
    return StrFormat("Memory was fragmented: %s was free in pools, but the largest hole had %s%s%s.",
                     format_size(cached), hole, pins.empty() ? "" : ", pinned by ", absl::StrJoin(pins, " and "));
  }
  if (failure.cause == Cause::unknown) {
    return StrFormat("A pool had a hole of %s, but did not use it: it may be for another stream or size.", hole);
  }
  return StrFormat("Memory was full: %s was in use, and %s free in pools.", format_size(failure.live_bytes),
                   format_size(cached));
}

}  // namespace

std::string describe(const Moment& moment) {
  if (!moment.phase) return absl::StrFormat("step %d, outside any layer", moment.step);
  if (moment.layer == outside_layer)
    return StrFormat("step %d, %s outside any layer", moment.step, name_of(*moment.phase));
  return absl::StrFormat("step %d, %s of %s", moment.step, name_of(*moment.phase), moment.layer);
}

std::string describe_with_activity(const Moment& moment) {
  return describe(moment) + (moment.activity ? std::string(", in ") + word_for(*moment.activity) : "");
}

std::string activity_peaks(const SpaceFigures& space) {
  const auto is = [](Activity activity) {
    return [=](const ActivityPeak& peak) { return peak.at.activity == activity; };
  };
  const bool is_in_setup = space.peak_at && space.peak_at->activity == Activity::setup;
  if (std::ranges::none_of(space.activities, is(Activity::evaluation)) ||
      (!is_in_setup && std::ranges::none_of(space.activities, is(Activity::training)))) {
    return "";
  }
  std::vector<std::string> parts;
  for (const auto& [bytes, at, may_have_graph] : space.activities) {
    if (!at.activity || (at.activity == Activity::setup && !is_in_setup)) continue;
    parts.push_back(StrFormat("%s %s in step %d", word_for(*at.activity), format_size(bytes), at.step));
  }
  return "Peaks by activity: " + absl::StrJoin(parts, " · ");
}

std::string steady_peak_line(const SpaceFigures& space) {
  if (!has_high_first_step(space)) return "";
  return "Steady peak " + format_size(steady_peak(space).value_or(0)) + ", after step 1";
}

std::string request_words(const Failure& failure) {
  const std::string made = describe(failure.made);
  return StrFormat("%s of %s memory%s", format_size(failure.bytes), failure.space,
                   made.empty() ? "" : " (asked for " + made + ")");
}

std::string how_it_ended(const RankFigures& rank) {
  const Ending ending = rank.ending.value_or(Ending{});
  std::vector<std::string> parts;
  if (fatal_failure(rank) != nullptr) parts.emplace_back("a request failed");
  if (ending.killed_for_memory) {
    parts.emplace_back("killed by the kernel for memory");
  } else if (ending.signal) {
    parts.push_back("ended by " + name_of_signal(*ending.signal));
  } else if (ending.exit_status) {
    parts.push_back(StrFormat("exited with status %d", *ending.exit_status));
  }
  return absl::StrJoin(parts, "; ");
}

std::string verdict_on(const Failure& failure) {
  const std::optional<Limit>& limit = failure.limit;
  if (limit && failure.bytes > limit->bytes) return StrFormat("The request alone is above %s.", describe(*limit));
  const bool had_room = limit && has_room_for(*limit, failure.bytes);
  std::string verdict;
  if (failure.cached_bytes) {
    verdict = verdict_on_pools(failure, *failure.cached_bytes);
  } else if (failure.cause == Cause::full) {
    verdict = StrFormat("%s was full, with %s in use.", had_room ? "Its allocator" : "Memory",
                        format_size(failure.live_bytes));
  }
  if (failure.private_pool_bytes != 0) {
    verdict += StrFormat(" Private pools, of CUDA graphs or a MemPool, held %s of what was in use.",
                         format_size(failure.private_pool_bytes));
  }
  if (!limit || (had_room && failure.cached_bytes)) return verdict;
  verdict += StrFormat(" There was %s of room under %s", format_size(limit->room_bytes()), describe(*limit));
  const Bytes untracked = limit->used_bytes - failure.live_bytes - failure.cached_bytes.value_or(0);
  const bool matters = !had_room && untracked > limit->bytes / 10;
  return verdict + (matters ? ", of which untracked memory took " + format_size(untracked) + "." : ".");
}

std::string where(const RankFigures& rank) { return describe(rank.open_call.value_or(Moment{rank.steps + 1, "", {}})); }

const char* verb_of(State state) {
  constexpr std::array verbs{"still running, in", "gave up in", "died in", "ran out of memory in"};
  return verbs.at(static_cast<std::size_t>(state));
}

std::string describe(const Failure& failure) {
  constexpr std::size_t most_named = 3;
  std::vector<std::string> holders;
  for (const Holding& holder : std::span(failure.holders).first(std::min(most_named, failure.holders.size()))) {
    holders.push_back(holder.layer + " " + format_size(total(holder.bytes)));
  }
  std::string text = StrFormat("could not get %s in %s%s. %s", request_words(failure), describe(failure.at),
                               failure.recovered ? ", and went on" : "", verdict_on(failure));
  if (!holders.empty()) text += " The largest holders: " + absl::StrJoin(holders, ", ") + ".";
  return text.substr(0, text.find_last_not_of(". ") + 1);
}

std::string why_no_peak(const Merged& merged, const SpaceFigures& space) {
  if (!merged.ranks.front().notices.empty()) return "the record is incomplete.";
  if (space.is_unwatched_device()) return "no source watched this device's blocks. The notes say why.";
  if (!space.sources.empty()) return "";
  return StrFormat("no source watched this memory. %s allocations through the API.",
                   model::is_host(space.name) ? "Use layermem run --malloc, or report" : "Report");
}

}  // namespace layermem::analysis
