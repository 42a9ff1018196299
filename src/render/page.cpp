#include "render/page.hpp"

#include "analysis/findings.hpp"
#include "render/tables.hpp"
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
      (fewest->steps == most->steps ? "" : std::to_string(fewest->steps) + " to ") + counted(most->steps, "step"),
      space};
  if (!first.target.empty()) parts.push_back("target " + first.target);
  if (!first.tags.empty()) parts.push_back(absl::StrJoin(first.tags, ", ", absl::PairFormatter(" ")));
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

/// The levels above the blocks: pools' segments, and what the system charges.
std::vector<std::string> levels_of(const SpaceFigures& space) {
  std::vector<std::string> lines;
  if (const auto& pools = space.pools) {
    lines.push_back(absl::StrFormat("Cached by pools: %s at the peak, %s at the end · most reserved %s",
                                    format_size(pools->cached_at_peak_bytes), format_size(pools->cached_bytes),
                                    format_size(pools->reserved_peak_bytes)));
  }
  const std::optional<Reading>& reading = space.reading;
  if (!reading) {
    lines.emplace_back(space.name == "host" ? "Untracked: n/a (the process's own figure is read when a step ends)"
                                            : "Untracked: n/a (no source read what the driver charges)");
    return lines;
  }
  const std::optional<Bytes> untracked = reading->untracked_bytes();
  const bool ended = !space.series.empty() && reading->step < space.series.back().first + space.series.back().count;
  const std::string when = space.name != "host" ? absl::StrFormat("in step %d", reading->step)
                           : ended              ? absl::StrFormat("at the end of step %d", reading->step)
                                                : "at stop";
  lines.push_back(absl::StrFormat("%s %s %s: used %s · cached %s · untracked %s",
                                  space.name == "host" ? "Resident" : "Charged", format_size(reading->charged_bytes),
                                  when, format_size(reading->used_bytes),
                                  space.pools ? format_size(reading->cached_bytes) : "n/a (no pool reports)",
                                  untracked ? format_size(*untracked) : "n/a (less is resident than was requested)"));
  return lines;
}

void add_space(Page& page, const Merged& merged, const SpaceAcross& space) {
  std::vector<Line> head{{Line::title, title_of(merged, space.worst.name)}};
  const std::optional<Moment>& peak_at = space.worst.peak_at;
  if (peak_at) {
    head.push_back({Line::strong, peak_line(space, *peak_at)});
  } else if (!merged.ranks.front().notices.empty()) {
    head.push_back({Line::warning, "Peak n/a: the record is incomplete."});
  } else if (space.worst.sources.empty()) {
    head.push_back(
        {Line::warning,
         "Peak n/a: no source watched this memory. Use layermem run --malloc, or report allocations through the API."});
  } else {
    head.push_back({Line::strong, "Peak 0 B: no block was recorded."});
  }
  if (page.empty()) {
    for (std::string& warning : warnings_of(merged)) head.push_back({Line::warning, std::move(warning)});
  }
  page.emplace_back(std::move(head));

  if (peak_at) {
    Table at_peak = peak_table(space, merged.options);
    at_peak.captions = levels_of(space.worst);
    page.emplace_back(std::move(at_peak));
    page.emplace_back(max_table(space, merged.options));
    if (space.peaks.size() > 1) page.emplace_back(ranks_table(space, merged.options));
  } else if (space.worst.pools) {
    for (std::string& line : levels_of(space.worst)) std::get<0>(page.back()).push_back({Line::plain, std::move(line)});
  }
  if (Table shards = shard_table(space, merged.options); !shards.rows.empty()) page.emplace_back(std::move(shards));
}

}  // namespace

std::string describe(const Moment& moment) {
  if (!moment.phase) return absl::StrFormat("step %d, outside any layer", moment.step);
  return absl::StrFormat("step %d, %s of %s", moment.step, name_of(*moment.phase), moment.layer);
}

Page page_of(const Merged& merged) {
  Page page;
  for (const SpaceAcross* space : merged.spaces_by_peak()) {
    // The host is in every profile, whether or not anything watched it.
    if (page.empty() || !space->worst.sources.empty() || space->worst.pools) add_space(page, merged, *space);
  }
  List findings{"Findings", {}};
  for (const Finding& finding : analysis::findings(merged)) {
    findings.items.emplace_back(finding.kind, (merged.spaces.size() > 1 ? finding.space + ": " : "") + finding.message);
  }
  if (!findings.items.empty()) page.emplace_back(std::move(findings));
  if (List notes{"Notes", notes_of(merged)}; !notes.items.empty()) page.emplace_back(std::move(notes));
  return page;
}

}  // namespace layermem::render
