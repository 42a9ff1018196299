// One page that needs no other file.
#include "render/html/html.hpp"

#include "analysis/findings.hpp"
#include "render/formats.hpp"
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
      merged.focus->spaces, [&](const SpaceFigures& own) { return is_in({.space = own.name}, space.worst.name); });
  return found == merged.focus->spaces.end() || !found->peak_at ? nullptr : &*found;
}

Json data_of_space(const Merged& merged, const SpaceAcross& space, std::size_t spaces) {
  const std::vector<Line> head = heading_lines(merged, space, false);
  const std::size_t shifts = most_shifts / spaces / (merged.focus ? 8 : 3);
  Json views = {data_of_view(merged, space.worst_rank, space.worst, shifts)};
  if (const SpaceFigures* own = space_in_focus(merged, space); own != nullptr && merged.focus)
    views.push_back(data_of_view(merged, merged.focus->rank, *own, shifts));
  Json json = {{"name", printable(space.worst.name)},
               {"title", printable(head[0].text)},
               {"verdict", printable(head[1].text)},
               {"views", views}};
  json.update(data_of_ranks(merged, space, most_cells / spaces));
  return json;
}

std::string tables_of(const Merged& merged, const std::vector<const SpaceAcross*>& spaces) {
  Document document;
  for (const SpaceAcross* space : spaces) {
    Table shards = shard_table(*space, merged.options);
    if (spaces.size() > 1) shards.columns.front().heading += ", " + space->worst.name;
    if (!shards.rows.empty()) document.emplace_back(std::move(shards));
  }
  std::ranges::move(run_tables(merged), std::back_inserter(document));
  if (List notes{"Notes", notes_of(merged)}; !notes.items.empty()) document.emplace_back(std::move(notes));
  return lay_out_html(document);
}

}  // namespace

std::string as_html(const Merged& merged) {
  if (const std::optional<Merged> as_one = analysis::with_devices_as_one(merged)) return as_html(*as_one);
  const std::vector<const SpaceAcross*> spaces = shown_spaces(merged);
  const auto data_of_finding = [](const auto& item) { return Json::array({item.first, printable(item.second)}); };
  const Json data = {{"roles", list_of(roles, [](Role role) { return name_of(role); })},
                     {"phases", list_of(phases, [](Phase phase) { return name_of(phase); })},
                     {"warnings", list_of(warnings_of(merged), printable)},
                     {"findings", list_of(finding_list(merged, analysis::findings(merged)).items, data_of_finding)},
                     {"spaces", list_of(spaces, [&](const SpaceAcross* each) {
                        return data_of_space(merged, *each, spaces.size());
                      })}};
  // One pass, so that nothing in a user's text is replaced.
  return absl::StrReplaceAll(html_files::page, {{"/*style*/", html_files::style},
                                                {"/*script*/", absl::StrJoin(html_files::scripts, "\n")},
                                                {"/*data*/", absl::StrReplaceAll(dump(data), {{"<", "\\u003c"}})},
                                                {"<!--death-->", lay_out_html(death_of(merged))},
                                                {"<!--tables-->", tables_of(merged, spaces)}});
}

}  // namespace layermem::render
