#include "render/text/document.hpp"

#include "model/space.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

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
  const Unit unit = Unit::for_peak(space.worst.peak_bytes);
  const auto show = [&](Bytes bytes) { return unit.show_tenths(unit.tenths(bytes)); };
  std::string line = absl::StrFormat("Peak %s %s on rank %d, %s", show(space.worst.peak_bytes), unit.name,
                                     space.worst_rank, describe(moment));
  if (space.peaks.size() > 1) {
    const analysis::Spread peaks = analysis::spread_of(space.peaks);
    absl::StrAppendFormat(&line, "   (ranks: min %s, median %s, mean %s, max %s)", show(peaks.min), show(peaks.median),
                          show(peaks.mean), show(peaks.max));
  }
  return line;
}

void add_space(Document& document, const Summary& summary, const SpaceAcross& space) {
  const Merged& merged = summary.merged;
  const bool is_first = document.empty();
  std::vector<Line> head = heading_lines(summary, space, is_first);
  const std::optional<Moment>& peak_at = space.worst.peak_at;
  if (!peak_at && (space.worst.pools || (space.worst.reading && !model::is_host(space.worst.name)))) {
    for (std::string& line : readings_of(space.worst)) head.push_back({Line::plain, std::move(line)});
  }
  document.emplace_back(std::move(head));
  if (is_first) std::ranges::move(death_of(summary), std::back_inserter(document));

  if (peak_at) {
    Table at_peak = peak_table(space, merged.options);
    if (!merged.prediction) at_peak.captions = readings_of(space.worst);
    document.emplace_back(std::move(at_peak));
    document.emplace_back(max_table(space, merged.options));
    if (space.peaks.size() > 1) document.emplace_back(ranks_table(space, merged.options));
  }
  if (Table shards = shard_table(space, merged.options); !shards.rows.empty()) document.emplace_back(std::move(shards));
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

/// A graph that is kept alive leaks in every layer, so only the first few leaks get a line each.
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
    list.items.insert(list.items.begin() + static_cast<std::ptrdiff_t>(most_leaks),
                      {"leak", absl::StrFormat("%d more, of %s a step together; --top 0 lists them.",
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
    std::ranges::move(run_tables(summary), std::back_inserter(document));
  }
  add_list(document, finding_list(summary));
  List advice{"What to do", {}};
  for (const analysis::Advice& each : summary.advice) advice.items.push_back({each.label, each.message});
  add_list(document, std::move(advice));
  add_list(document, {"Notes", summary.notes});
  return document;
}

Document death_document_of(const Summary& summary) {
  Document document = death_of(summary);
  const std::optional<RankFigures>& focus = summary.merged.focus;
  if (document.empty() || !focus || focus->state == State::running || summary.spaces.empty()) return {};
  document.emplace(document.begin(), heading_lines(summary, *summary.spaces.front(), true));
  add_list(document, finding_list(summary));
  return document;
}

}  // namespace layermem::render
