// One page that needs no other file.
#include "render/html/html.hpp"

#include "render/text/tables.hpp"
#include "support/text.hpp"

#include "html_files.hpp"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace layermem::render {
namespace {

using analysis::Merged, analysis::SpaceAcross;

// For the whole page, which they keep under 10 MB.
constexpr std::size_t most_shifts = 120'000, most_cells = 256'000;

/// Only if it says something that the worst rank's does not.
const SpaceFigures* space_in_focus(const Merged& merged, const SpaceAcross& space) {
  if (!merged.focus || merged.focus->rank == space.worst_rank) return nullptr;
  const auto found = std::ranges::find_if(
      merged.focus->spaces, [&](const SpaceFigures& own) { return analysis::is_picked(own.name, space.worst.name); });
  return found == merged.focus->spaces.end() || !found->peak_at ? nullptr : &*found;
}

Json data_of_space(const Summary& summary, const SpaceAcross& space) {
  const Merged& merged = summary.merged;
  const std::size_t spaces = summary.spaces.size();
  const std::vector<Line> head = heading_lines(summary, space, false);
  const std::size_t shifts = most_shifts / spaces / (merged.focus ? 8 : 3);
  Json views = {data_of_view(summary, space.worst_rank, space.worst, shifts)};
  if (const SpaceFigures* own = space_in_focus(merged, space); own != nullptr && merged.focus)
    views.push_back(data_of_view(summary, merged.focus->rank, *own, shifts));
  Json json = {{"name", printable(space.worst.name)},
               {"title", printable(head[0].text)},
               {"verdict", printable(head[1].text)},
               {"views", views}};
  json.update(data_of_ranks(merged, space, most_cells / spaces));
  return json;
}

std::string tables_of(const Summary& summary) {
  Document document;
  for (const SpaceAcross* space : summary.spaces) {
    Table shards = shard_table(*space, summary.merged.options);
    if (summary.spaces.size() > 1) shards.columns.front().heading += ", " + space->worst.name;
    if (!shards.rows.empty()) document.emplace_back(std::move(shards));
  }
  std::ranges::move(run_tables(summary), std::back_inserter(document));
  if (List notes{"Notes", summary.notes}; !notes.items.empty()) document.emplace_back(std::move(notes));
  return lay_out_html(document);
}

Document alarms_of(const Summary& summary) {
  Document document;
  std::ranges::move(alarm_tables(summary), std::back_inserter(document));
  return document;
}

}  // namespace

void write_html(const Summary& summary, const Output& out) {
  const auto data_of_finding = [](const auto& item) { return Json::array({item.label, printable(item.sentence)}); };
  const std::optional<analysis::Prediction>& plan = summary.merged.prediction;
  Document advice = advice_of(summary, true), code;
  if (!advice.empty()) code.assign(advice.begin() + 1, advice.end()), advice.resize(1);
  const Json data = {
      {"roles", list_of(roles, [](Role role) { return name_of(role); })},
      {"headings", list_of(roles, analysis::heading_of)},
      {"phases", list_of(phases, [](Phase phase) { return name_of(phase); })},
      {"is_predicted", plan.has_value()},
      {"warnings", plan ? Json::array() : list_of(summary.warnings, printable)},
      {"findings", list_of(finding_list(summary).items, data_of_finding)},
      {"spaces", list_of(summary.spaces, [&](const SpaceAcross* each) { return data_of_space(summary, *each); })}};
  // One pass, so that nothing in a user's text is replaced.
  out(absl::StrReplaceAll(
      html_files::page,
      {{"/*style*/", html_files::style},
       {"/*script*/", absl::StrJoin(html_files::scripts, "\n")},
       {"/*data*/", absl::StrReplaceAll(dump(data), {{"<", "\\u003c"}})},
       {"<!--answer-->", plan ? lay_out_html({answer_lines(summary, *plan)}) : ""},
       {"<!--advice-->",
        lay_out_html(advice) +
            (code.empty() ? "" : "<details><summary>The code</summary>" + lay_out_html(code) + "</details>")},
       {"<!--death-->", lay_out_html(death_of(summary))},
       {"<!--alarms-->", lay_out_html(alarms_of(summary))},
       {"<!--tables-->", tables_of(summary)}}));
}

}  // namespace layermem::render
