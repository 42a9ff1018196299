// The part of a document that says how a job died, and why its requests failed.
#include "analysis/deaths.hpp"
#include "model/limits.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <csignal>
#include <ctime>
#include <span>

namespace layermem::render {
namespace {

using absl::StrFormat;

std::string name_of_signal(int signal) {
  const std::map<int, const char*> names{{SIGHUP, "SIGHUP"},   {SIGINT, "SIGINT"},   {SIGQUIT, "SIGQUIT"},
                                         {SIGILL, "SIGILL"},   {SIGABRT, "SIGABRT"}, {SIGBUS, "SIGBUS"},
                                         {SIGFPE, "SIGFPE"},   {SIGKILL, "SIGKILL"}, {SIGSEGV, "SIGSEGV"},
                                         {SIGPIPE, "SIGPIPE"}, {SIGTERM, "SIGTERM"}, {SIGXCPU, "SIGXCPU"}};
  return names.contains(signal) ? names.at(signal) : "signal " + std::to_string(signal);
}

/// Empty if nothing is known.
std::string how_it_ended(const RankFigures& rank) {
  const Ending ending = rank.ending.value_or(Ending{});
  std::vector<std::string> parts;
  if (analysis::fatal_failure(rank) != nullptr) parts.emplace_back("a request failed");
  if (ending.killed_for_memory) {
    parts.emplace_back("killed by the kernel for memory");
  } else if (ending.signal) {
    parts.push_back("ended by " + name_of_signal(*ending.signal));
  } else if (ending.exit_status) {
    parts.push_back(StrFormat("exited with status %d", *ending.exit_status));
  }
  return absl::StrJoin(parts, "; ");
}

std::string clock_time(std::int64_t ns) {
  const std::time_t seconds = ns / 1'000'000'000;
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  return StrFormat("%02d:%02d:%02d.%02d", utc.tm_hour, utc.tm_min, utc.tm_sec, ns / 10'000'000 % 100);
}

Table deaths_table(const std::vector<const RankFigures*>& dead, const ReportOptions& options) {
  Table table{{{"Deaths, in order", Column::words},
               {"node", Column::words},
               {"time, UTC", Column::words},
               {"in", Column::words},
               {"how", Column::words}},
              {}};
  for (const RankFigures* rank : std::span(dead).first(shown_rows(dead.size(), options))) {
    const std::optional<Ending>& ending = rank->ending;
    const std::string how = how_it_ended(*rank);
    table.rows.push_back({StrFormat("rank %d", rank->rank), rank->host,
                          ending ? (ending->witnessed ? "" : "after ") + clock_time(ending->time_ns) : "n/a",
                          where(*rank), how.empty() ? "n/a" : how});
    if (!ending || !ending->witnessed) {
      table.captions = {
          "\"after\" is a rank's last sign of life; one that was waiting may have died later. layermem run sees the "
          "true order."};
    }
  }
  add_left_out(table, dead.size() - table.rows.size());
  return table;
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
  if (!limit || (had_room && failure.cached_bytes)) return verdict;
  verdict += StrFormat(" There was %s of room under %s", format_size(limit->room_bytes()), describe(*limit));
  const Bytes untracked = limit->used_bytes - failure.live_bytes - failure.cached_bytes.value_or(0);
  const bool matters = !had_room && untracked > limit->bytes / 10;
  return verdict + (matters ? ", of which untracked memory took " + format_size(untracked) + "." : ".");
}

void add_failure(Document& document, std::vector<Line> lines, int rank, const Failure& failure,
                 const ReportOptions& options) {
  lines.push_back({Line::plain, StrFormat("It could not get %s of %s memory. %s", format_size(failure.bytes),
                                          failure.space, verdict_on(failure))});
  document.emplace_back(std::move(lines));
  if (!failure.holders.empty()) document.emplace_back(failure_table(rank, failure, options));
}

void add_holdings(Document& document, std::vector<Line> lines, const RankFigures& rank, const ReportOptions& options) {
  if (const std::optional<Limit> limit = analysis::limit_that_may_have_killed(rank)) {
    lines.push_back(
        {Line::plain, "It was probably killed for memory: it was about to reach " + describe(*limit) + "."});
  }
  if (!rank.failures.empty()) lines.push_back({Line::plain, "Earlier it " + describe(rank.failures.back()) + "."});
  const char* when = rank.state == State::running    ? "now"
                     : rank.state == State::finished ? "at the end"
                     : rank.notices.empty()          ? "at death"
                                                     : "at the last record";
  std::vector<Table> tables;
  for (const SpaceFigures& space : rank.spaces) {
    std::vector<std::string> captions = latest_readings_of(space);
    if (space.live_bytes == 0) {
      for (std::string& caption : captions) lines.push_back({Line::plain, std::move(caption)});
      continue;
    }
    const std::string title =
        StrFormat("Held %s, rank %d%s", when, rank.rank, rank.spaces.size() > 1 ? ", " + space.name : "");
    tables.push_back(live_table(title, space, options));
    tables.back().captions = std::move(captions);
  }
  document.emplace_back(std::move(lines));
  for (Table& table : tables) document.emplace_back(std::move(table));
}

}  // namespace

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
  std::string text = StrFormat("could not get %s of %s memory in %s%s. %s", format_size(failure.bytes), failure.space,
                               describe(failure.at), failure.recovered ? ", and went on" : "", verdict_on(failure));
  if (!holders.empty()) text += " The largest holders: " + absl::StrJoin(holders, ", ") + ".";
  return text.substr(0, text.find_last_not_of(". ") + 1);
}

Document death_of(const analysis::Merged& merged) {
  Document document;
  if (!merged.focus) return document;
  const RankFigures& rank = *merged.focus;
  const std::vector<const RankFigures*> dead = analysis::deaths_in_order(merged);
  if (rank.state == State::finished && dead.empty() && rank.failures.empty()) return document;
  const std::string how = how_it_ended(rank);
  std::vector<Line> lines{
      {Line::strong, StrFormat("Rank %d on %s %s%s %s%s%s.", rank.rank, rank.host,
                               rank.state == State::running ? "is " : "", verb_of(rank.state),
                               rank.notices.empty() ? where(rank) : StrFormat("step %d or later", rank.steps + 1),
                               how.empty() ? "" : ": ", how)}};
  if (const Failure* failure = analysis::fatal_failure(rank)) {
    add_failure(document, std::move(lines), rank.rank, *failure, merged.options);
  } else {
    add_holdings(document, std::move(lines), rank, merged.options);
  }
  if (dead.size() > 1) document.emplace_back(deaths_table(dead, merged.options));
  return document;
}

}  // namespace layermem::render
