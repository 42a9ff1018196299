// What a predicted report has that a measured one has not.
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

using analysis::GridNeed;
using analysis::Prediction;

std::string answer_of(const Prediction& plan, int ranks) {
  const bool is_grid = plan.tag == "grid" && plan.value.find('x') != std::string::npos;
  const std::size_t changes = plan.advice.entries.size();
  const std::string with = changes == 0 ? (plan.is_advised ? " as it is" : "") : " with " + counted(changes, "change");
  const std::string what = plan.tag.empty()
                               ? "the job" + with
                               : (plan.set_tag.empty() ? "" : plan.set_tag + " " + plan.set_value + " on ") + plan.tag +
                                     " " + plan.value + (is_grid ? " (" + counted(ranks, "rank") + ")" : "") + with;
  if (!plan.limit_bytes) return what + " needs " + format_size(plan.need.bytes());
  const std::string room =
      format_size(*plan.limit_bytes) +
      (plan.margin_bytes == 0 ? " with no margin" : " less a margin of " + format_size(plan.margin_bytes));
  if (!plan.is_searched) return what + (plan.fits() ? " fits in " : " does not fit in ") + room;
  if (!plan.fits()) return "no " + plan.tag + " fits in " + room + "; " + what + " needs the least";
  return what + (is_grid ? " has the fewest ranks that fit in " : " is the largest that fits in ") + room;
}

std::string outcome_of(const analysis::AllocatorReplay& replay) {
  const std::string with = "With " + (replay.settings == "default" ? "its default settings" : replay.settings);
  const std::string room = replay.room_bytes ? " of the " + format_size(*replay.room_bytes) + " that it can have" : "";
  if (replay.failed_bytes) {
    return absl::StrFormat(
        "%s, PyTorch's allocator runs out of memory at a request of %s in %s. It has reserved up to %s%s.", with,
        format_size(*replay.failed_bytes), replay.failed_layer, format_size(replay.reserved_peak_bytes), room);
  }
  return absl::StrFormat("%s, PyTorch's allocator reserves up to %s%s.%s", with,
                         format_size(replay.reserved_peak_bytes), room,
                         replay.retries == 0 ? "" : " It must empty its cache and retry, which takes time.");
}

/// For a job that ran out of memory. Changes to its blocks are not replayed on the step in which it died.
std::optional<Line> rescue_of(const Prediction& plan) {
  const std::optional<analysis::AllocatorReplay>& replay = plan.need.allocator;
  if (!replay || !replay->ran_out) return std::nullopt;
  if (replay->is_inconclusive && plan.unreplayed_bytes == 0) {
    return Line{Line::warning,
                "The job ran out of memory. This replay does not, even with the job's own settings, so it cannot say "
                "what would have saved it."};
  }
  if (plan.advice.entries.size() != 1 || !replay->fails_as_recorded) return std::nullopt;
  if (replay->failed_bytes) return Line{Line::strong, "That setting would not have saved the job."};
  if (plan.unreplayed_bytes != 0) return std::nullopt;
  return Line{Line::strong, "That setting would have saved the job from this failure."};
}

/// Where the figures come from.
std::string origin_of(const Prediction& plan) {
  const analysis::Need& need = plan.need;
  const Bytes doubtful = plan.doubtful_bytes();
  return absl::StrFormat(
      "From the runs with %s %s. Of that peak, %s does not change with the %s, and %s is less certain.", plan.tag,
      absl::StrJoin(plan.from, ", "), format_size(need.fixed_bytes),
      plan.set_tag.empty() ? plan.tag : "grid or the " + plan.set_tag,
      doubtful == 0 ? "nothing" : format_size(doubtful) + " (" + format_share(doubtful, need.peak_bytes) + ")");
}

Table grid_table(const char* title, std::span<const GridNeed* const> grids, const Prediction& plan) {
  Table table{{{title, Column::words}, {"ranks"}, {"peak"}, {"replicated"}, {"need"}, {"fits", Column::words}}, {}};
  for (const GridNeed* grid : grids) {
    table.rows.push_back({grid->grid, std::to_string(grid->ranks), format_size(grid->need.peak_bytes),
                          format_share(grid->need.fixed_bytes, grid->need.peak_bytes), format_size(grid->need.bytes()),
                          plan.fits(grid->need) ? "yes" : "no"});
  }
  return table;
}

void add_grids(Document& document, const Prediction& plan, const GridNeed& enough, const ReportOptions& options) {
  std::vector<const GridNeed*> fitting, best;
  const GridNeed* least = &plan.grids.front();
  for (const GridNeed& grid : plan.grids) {
    if (plan.fits(grid.need)) fitting.push_back(&grid);
    if (grid.need.bytes() < least->need.bytes()) least = &grid;
    if (best.empty() || grid.ranks == 2 * best.back()->ranks) best.push_back(&grid);
  }
  if (const std::size_t count = fitting.size(); count != 0) {
    fitting.resize(shown_rows(count, options));
    Table table = grid_table("Grids that fit", fitting, plan);
    add_left_out(table, count - fitting.size());
    document.emplace_back(std::move(table));
  }
  Table table = grid_table("Best grid as the ranks double", best, plan);
  for (const GridNeed* grid : best) {
    table.bars.push_back(static_cast<double>(grid->need.bytes()) /
                         static_cast<double>(std::max({Bytes{1}, best.front()->need.bytes(), grid->need.bytes()})));
  }
  table.captions = {absl::StrFormat(
      "More ranks stop helping at %d (%s), within 5%% of the least need. That is %s, on %s, where %s stays "
      "replicated.",
      enough.ranks, enough.grid, format_size(least->need.bytes()), least->grid, format_size(least->need.fixed_bytes))};
  document.emplace_back(std::move(table));
}

/// Those with under a thousandth of the peak, and none at it, are only in the JSON.
Table doubt_table(const Prediction& plan, const ReportOptions& options) {
  Table table{{{absl::StrFormat("Less certain blocks, rank %d", plan.need.rank), Column::words},
               {"at the peak"},
               {""},
               {"most"},
               {"why", Column::words}},
              {}};
  for (const analysis::Doubt& doubt : plan.doubts) {
    const Bytes bytes = doubt.at_peak_bytes;
    if (bytes == 0 && doubt.max_bytes < plan.need.peak_bytes / 1000) continue;
    table.rows.push_back({doubt.layer, bytes == 0 ? nothing : format_size(bytes),
                          bytes == 0 ? "" : format_share(bytes, plan.need.peak_bytes), format_size(doubt.max_bytes),
                          absl::StrJoin(doubt.reasons, "; ")});
  }
  const std::size_t count = table.rows.size();
  table.rows.resize(shown_rows(count, options));
  add_left_out(table, count - table.rows.size());
  return table;
}

}  // namespace

std::string predicted(std::string words) {
  if (words.starts_with("At the peak")) words.erase(0, words.find("peak"));
  words.front() = absl::ascii_tolower(words.front());
  return "Predicted " + words;
}

std::vector<Line> answer_lines(const Summary& summary, const Prediction& plan) {
  const analysis::Merged& merged = summary.merged;
  const analysis::Need& need = plan.need;
  const auto measured = [](const std::optional<Bytes>& bytes) { return bytes ? format_size(*bytes) : "n/a"; };
  const int ranks = merged.ranks.front().world_size;
  std::vector<Line> lines{{Line::strong, "Predicted: " + answer_of(plan, ranks) +
                                             (merged.options.rank ? absl::StrFormat(", on rank %d alone.", need.rank)
                                              : plan.limit_bytes || (plan.tag.empty() && ranks == 1) ? "."
                                              : need.ran_out() ? " on the rank that ran out of memory."
                                                               : " on its worst rank.")}};
  if (const std::optional<Line> rescue = rescue_of(plan)) lines.push_back(*rescue);
  if (plan.unreplayed_bytes != 0) {
    lines.push_back({Line::warning, (need.ran_out() ? "The job ran out of memory. It needed " : "The job needed ") +
                                        format_size(plan.unreplayed_bytes) +
                                        " or more in a step that cannot be replayed. That counts against any fit, and "
                                        "the figures below are for other steps."});
  } else if (plan.is_advised && (!plan.fits() || (!plan.limit_bytes && plan.advice.entries.empty()))) {
    lines.push_back({Line::plain, plan.advice.entries.empty()
                                      ? "No change that layermem can replay lowers the peak. For a profile of layermem "
                                        "run, a what-if of plan says why not."
                                      : "No set of changes fits. Of those that were tried, these need the least, " +
                                            format_size(need.bytes()) + "."});
  }
  lines.push_back(
      {Line::plain,
       plan.is_peak_only
           ? absl::StrFormat("Predicted peak on rank %d, %s: %s. Cached and untracked memory are left out.", need.rank,
                             need.space, format_size(need.peak_bytes))
           : absl::StrFormat("Predicted need on rank %d, %s: peak %s + cached %s + untracked %s = %s", need.rank,
                             need.space, format_size(need.peak_bytes), measured(need.cached_bytes),
                             measured(need.untracked_bytes), format_size(need.bytes()))});
  if (need.allocator) lines.push_back({Line::plain, outcome_of(*need.allocator)});
  if (!plan.tag.empty()) lines.push_back({Line::plain, origin_of(plan)});
  for (const std::string& warning : summary.warnings) lines.push_back({Line::warning, warning});
  if ((need.cached_bytes && !need.allocator) || (need.untracked_bytes && model::is_host(need.space))) {
    lines.push_back(
        {Line::plain,
         plan.tag.empty()
             ? "Cached and untracked memory are as they were measured. --peak-only leaves them out."
             : "Cached and untracked memory are rough: an allocator may keep more than small runs show. A larger "
               "run helps."});
  }
  return lines;
}

Document with_prediction(Document report, const Summary& summary, const Prediction& plan) {
  const analysis::Merged& merged = summary.merged;
  Document document{answer_lines(summary, plan)};
  if (plan.enough && !plan.grids.empty()) add_grids(document, plan, *plan.enough, merged.options);
  std::ranges::move(report, std::back_inserter(document));
  for (auto& part : document) {
    if (auto* table = std::get_if<Table>(&part))
      table->columns.front().heading = predicted(table->columns.front().heading);
  }
  const Document advice = advice_of(summary, true);
  document.insert(document.begin() + 1, advice.begin(), advice.end());
  if (Table doubts = doubt_table(plan, merged.options); !doubts.rows.empty()) document.emplace_back(std::move(doubts));
  return document;
}

}  // namespace layermem::render
