// The part of a document that says how a job died, and why its requests failed.
#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "model/limits.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <ctime>
#include <span>

namespace layermem::render {
namespace {

using absl::StrFormat;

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

void add_failure(Document& document, std::vector<Line> lines, const RankFigures& rank, const Failure& failure,
                 const ReportOptions& options) {
  lines.push_back(
      {Line::plain, StrFormat("It could not get %s. %s", analysis::request_words(failure), verdict_on(failure))});
  const auto space = std::ranges::find(rank.spaces, failure.space, &SpaceFigures::name);
  if (failure.cause != Cause::full && space != rank.spaces.end() && space->allocator_settings)
    lines.push_back(
        {Line::plain, "layermem advise says whether a setting of PyTorch's allocator would have saved it."});
  document.emplace_back(std::move(lines));
  if (failure.holders.empty()) return;
  const analysis::Holders holders = analysis::holders_at(failure, options);
  document.emplace_back(holder_table(StrFormat("Held at the failure, rank %d", rank.rank), holders));
  if (failure.blocks && space != rank.spaces.end())
    document.emplace_back(block_table("Largest at the failure", *failure.blocks, *space, holders.prefix, options));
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
    const analysis::Holders holders = analysis::holders_at_end(space, options);
    tables.push_back(holder_table(title, holders));
    tables.back().captions = std::move(captions);
    if (space.blocks_live)
      tables.push_back(block_table(StrFormat("Largest %s", when), *space.blocks_live, space, holders.prefix, options));
  }
  document.emplace_back(std::move(lines));
  for (Table& table : tables) document.emplace_back(std::move(table));
}

}  // namespace

Document death_of(const Summary& summary) {
  const analysis::Merged& merged = summary.merged;
  Document document;
  if (!merged.focus) return document;
  const RankFigures& rank = *merged.focus;
  const std::vector<const RankFigures*>& dead = summary.deaths;
  if (rank.state == State::finished && dead.empty() && rank.failures.empty()) return document;
  const std::string how = how_it_ended(rank);
  std::vector<Line> lines{
      {Line::strong, StrFormat("Rank %d%s %s%s %s%s%s.", rank.rank, rank.host.empty() ? "" : " on " + rank.host,
                               rank.state == State::running ? "is " : "", verb_of(rank.state),
                               rank.notices.empty() ? where(rank) : StrFormat("step %d or later", rank.steps + 1),
                               how.empty() ? "" : ": ", how)}};
  const Failure* failure = analysis::fatal_failure(rank);
  if (const std::optional<Moment> at = failure != nullptr ? failure->at : rank.open_call;
      at && at->activity == Activity::evaluation)
    lines.front().text += rank.state == State::running ? " It is evaluating." : " It was evaluating.";
  if (const std::string why = analysis::why_no_sites(rank); !why.empty())
    lines.push_back({Line::plain, "It has no sites, since " + why + "."});
  if (failure != nullptr) {
    add_failure(document, std::move(lines), rank, *failure, merged.options);
  } else {
    add_holdings(document, std::move(lines), rank, merged.options);
  }
  if (dead.size() > 1) document.emplace_back(deaths_table(dead, merged.options));
  return document;
}

}  // namespace layermem::render
