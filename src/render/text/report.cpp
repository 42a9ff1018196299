#include "render/text/document.hpp"

#include "analysis/deaths.hpp"
#include "model/space.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace layermem::render {
namespace {

using analysis::Merged;
using analysis::SpaceAcross;

std::string title_of(const Merged& merged, const std::string& space) {
  const RankFigures& first = merged.ranks.front();
  const auto [fewest, most] = std::ranges::minmax_element(merged.ranks, {}, &RankFigures::steps);
  const auto world_size = static_cast<std::size_t>(first.world_size);
  std::vector<std::string> parts{
      first.program,
      (merged.ranks.size() < world_size ? std::to_string(merged.ranks.size()) + " of " : "") +
          counted(std::max(world_size, merged.ranks.size()), "rank"),
      merged.prediction
          ? "predicted"
          : (fewest->steps == most->steps ? "" : std::to_string(fewest->steps) + " to ") + counted(most->steps, "step"),
      space};
  std::ranges::move(labels_of(first), std::back_inserter(parts));
  return absl::StrJoin(parts, " · ");
}

std::string peak_line(const SpaceAcross& space, const Moment& moment) {
  return absl::StrFormat("Peak %s on rank %d, %s", format_size(space.worst.peak_bytes), space.worst_rank,
                         analysis::describe_with_activity(moment));
}

std::string spread_line(const SpaceAcross& space) {
  const analysis::Spread peaks = analysis::spread_of(space.peaks);
  return absl::StrFormat("Peaks of the ranks: min %s · median %s · mean %s · max %s", format_size(peaks.min),
                         format_size(peaks.median), format_size(peaks.mean), format_size(peaks.max));
}

void add_space(Document& document, const Summary& summary, const SpaceAcross& space) {
  const Merged& merged = summary.merged;
  const ReportOptions& options = merged.options;
  const SpaceFigures& worst = space.worst;
  const bool is_first = document.empty(), has_ranks = space.peaks.size() > 1;
  std::vector<Line> head = heading_lines(summary, space, is_first);
  if (!worst.peak_at && (worst.pools || (worst.reading && !model::is_host(worst.name)))) {
    for (std::string& line : readings_of(worst)) head.push_back({Line::plain, std::move(line)});
  }
  document.emplace_back(std::move(head));
  if (is_first) std::ranges::move(death_of(summary), std::back_inserter(document));
  if (is_first && !merged.prediction) std::ranges::move(advice_of(summary, false), std::back_inserter(document));

  if (worst.peak_at) {
    const analysis::Holders holders = analysis::holders_at_peak(worst, options);
    Table at_peak =
        holder_table(has_ranks ? absl::StrFormat("At the peak, rank %d", space.worst_rank) : "At the peak", holders);
    if (!merged.prediction) at_peak.captions = readings_of(worst);
    document.emplace_back(std::move(at_peak));
    if (worst.blocks_at_peak)
      document.emplace_back(block_table("Largest at the peak", *worst.blocks_at_peak, worst, holders.prefix, options));
    if (options.full) document.emplace_back(max_table(space, options));
    if (has_ranks) document.emplace_back(ranks_table(space, options));
  }
  if (Table shards = shard_table(space, options); !shards.rows.empty()) document.emplace_back(std::move(shards));
}

/// The worst rank's, for the names of its layers.
const SpaceFigures& space_named(const Summary& summary, const std::string& name) {
  const auto is_it = [&](const SpaceAcross* space) { return analysis::is_picked(name, space->worst.name); };
  const auto found = std::ranges::find_if(summary.spaces, is_it);
  return (found == summary.spaces.end() ? summary.spaces.front() : *found)->worst;
}

List note_list(const Summary& summary) {
  List list{"Notes", summary.notes};
  if (summary.merged.options.full) return list;
  std::erase_if(list.items, [](const analysis::Note& note) { return note.is_minor; });
  if (summary.merged.prediction || summary.spaces.empty() || !summary.spaces.front()->worst.peak_at) return list;
  std::vector<std::string> more{"most ever held"};
  for (const Table& table : run_tables(summary)) {
    const std::string& title = table.columns.front().heading;
    more.push_back(absl::AsciiStrToLower(title.substr(0, title.find(','))));
  }
  list.items.push_back({"more", "--full adds tables: " + absl::StrJoin(more, ", ") + "."});
  return list;
}

void add_list(Document& document, List list) {
  if (!list.items.empty()) document.emplace_back(std::move(list));
}

}  // namespace

std::vector<Line> heading_lines(const Summary& summary, const SpaceAcross& space, bool is_first) {
  const Merged& merged = summary.merged;
  std::vector<Line> head{{Line::title, title_of(merged, space.worst.name)}};
  const std::optional<Moment>& peak_at = space.worst.peak_at;
  if (peak_at) {
    const std::string line = peak_line(space, *peak_at);
    head.push_back({Line::strong, merged.prediction ? predicted(line) : line});
    if (std::string steady = analysis::steady_peak_line(space.worst); !steady.empty())
      head.push_back({Line::strong, merged.prediction ? predicted(steady) : std::move(steady)});
    if (std::string peaks = analysis::activity_peaks(space.worst); !peaks.empty() && !merged.prediction)
      head.push_back({Line::plain, std::move(peaks)});
    if (space.peaks.size() > 1)
      head.push_back({Line::plain, merged.prediction ? predicted(spread_line(space)) : spread_line(space)});
  } else if (const std::string why = why_no_peak(merged, space.worst); !why.empty()) {
    head.push_back({Line::warning, "Peak n/a: " + why});
  } else {
    head.push_back({Line::strong, "Peak 0 B: no block was recorded."});
  }
  if (is_first && !merged.prediction) {  // a plan has them with its answer
    for (const std::string& warning : summary.warnings) head.push_back({Line::warning, warning});
  }
  return head;
}

/// A leak with no known keeper may be one for each layer, so only the first few leaks get a line each.
List finding_list(const Summary& summary) {
  const Merged& merged = summary.merged;
  const std::vector<Finding>& findings = summary.findings;
  const std::size_t most_leaks = merged.options.top == 0 ? findings.size() : 5;
  List list{merged.prediction ? "Predicted findings" : "Findings", {}};
  std::size_t leaks = 0;
  Bytes rest = 0;
  for (const Finding& finding : findings) {
    if (finding.leak && ++leaks > most_leaks) {
      rest += finding.leak->bytes_per_step;
    } else {
      list.items.push_back({finding.kind, (merged.spaces.size() > 1 ? finding.space + ": " : "") + finding.message});
    }
  }
  if (leaks > most_leaks) {
    list.items.push_back({"leak", absl::StrFormat("%d more, of %s a step together; --top 0 lists them.",
                                                  leaks - most_leaks, format_size(rest))});
  }
  return list;
}

std::vector<std::string> labels_of(const RankFigures& rank) {
  std::vector<std::string> labels;
  if (!rank.target.empty()) labels.push_back("target " + rank.target);
  if (!rank.tags.empty()) labels.push_back(absl::StrJoin(rank.tags, ", ", absl::PairFormatter(" ")));
  return labels;
}

std::vector<Table> alarm_tables(const Summary& summary) {
  const Merged& merged = summary.merged;
  std::vector<Table> tables;
  if (summary.spaces.empty()) return tables;
  const auto add = [&](const std::string& title, int rank, const std::string& name, const BlockLists& lists) {
    const SpaceFigures& space = space_named(summary, name);
    const std::string prefix = analysis::holders_at_peak(space, merged.options).prefix;
    tables.push_back(block_table(title + (merged.ranks.size() > 1 ? absl::StrFormat(", rank %d", rank) : "") +
                                     (summary.spaces.size() > 1 ? ", " + name : ""),
                                 lists, space, prefix, merged.options));
  };
  const auto leak = std::ranges::find_if(summary.findings, [](const Finding& each) { return each.leak.has_value(); });
  if (summary.leaked) add("Largest in the leak", leak->rank, leak->space, *summary.leaked);
  const bool was_told = merged.focus && analysis::fatal_failure(*merged.focus) != nullptr;
  if (const auto& last = merged.failure; last && last->failure.blocks && !was_told)
    add("Largest at the last failure", last->rank, last->failure.space, *last->failure.blocks);
  std::erase_if(tables, [](const Table& table) { return table.rows.empty(); });
  return tables;
}

std::vector<Table> run_tables(const Summary& summary) {
  std::vector<Table> tables = window_tables(summary);
  if (summary.merged.ranks.size() > 1 && !summary.nodes.empty()) tables.insert(tables.begin(), node_table(summary));
  return tables;
}

Document document_of(const Summary& summary) {
  Document document;
  for (const SpaceAcross* space : summary.spaces) add_space(document, summary, *space);
  if (const auto& prediction = summary.merged.prediction) {
    document = with_prediction(std::move(document), summary, *prediction);
  } else {
    if (summary.merged.options.full) std::ranges::move(run_tables(summary), std::back_inserter(document));
    std::ranges::move(alarm_tables(summary), std::back_inserter(document));
  }
  add_list(document, finding_list(summary));
  List hints{summary.advice.entries.empty() ? "What to do" : "Before the changes above", {}};
  for (const analysis::Hint& each : summary.hints) hints.items.push_back({each.label, each.message});
  add_list(document, std::move(hints));
  add_list(document, note_list(summary));
  return document;
}

Document death_document_of(const Summary& summary) {
  Document document = death_of(summary);
  const std::optional<RankFigures>& focus = summary.merged.focus;
  if (document.empty() || !focus || focus->state == State::running || summary.spaces.empty()) return {};
  document.emplace(document.begin(), heading_lines(summary, *summary.spaces.front(), true));
  std::ranges::move(advice_of(summary, false), std::back_inserter(document));
  std::ranges::move(alarm_tables(summary), std::back_inserter(document));
  add_list(document, finding_list(summary));
  return document;
}

}  // namespace layermem::render
