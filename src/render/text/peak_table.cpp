// The tables of one moment: who held its bytes, and its largest blocks.
#include "analysis/blocks.hpp"
#include "analysis/holders.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::render {
namespace {

using analysis::Holder;

std::string largest_member(const Holder& holder, const Unit& unit) {
  if (!holder.largest) return "";
  const auto& [label, bytes] = *holder.largest;
  return std::string(absl::StripAsciiWhitespace(unit.show(bytes))) + (label.empty() ? " each" : " in " + label);
}

}  // namespace

Table holder_table(const std::string& title, const analysis::Holders& holders) {
  ByRole all;
  Bytes longest = 1;
  for (const Holder& holder : holders.rows) {
    for (const Role role : roles) all[role] += holder.depth == 0 ? holder.bytes[role] : 0;
    longest = std::max(longest, total(holder.bytes));
  }
  const Unit unit = Unit::for_peak(total(all));
  Table table{{{title + ", " + unit.name + in_prefix(holders.prefix), Column::words}, {"", Column::aside}}, {}, true};
  std::vector<Role> shown;
  std::ranges::copy_if(roles, std::back_inserter(shown), [&](Role role) { return all[role] != 0; });
  for (const Role role : shown) {
    table.columns.push_back(column_of(role));
    table.columns.back().is_minor = all[role] < total(all) / 50;
  }
  table.columns.insert(table.columns.end(), {{"total"}, {""}, {"largest", Column::words}});

  const auto add_row = [&](const Holder& holder, const std::string& share) {
    Row& row = table.rows.emplace_back(
        Row{std::string(2 * holder.depth, ' ') + analysis::with_count(holder.label, holder.count), holder.type});
    for (const Role role : shown) row.push_back(unit.show(holder.bytes[role]));
    row.insert(row.end(), {unit.show(total(holder.bytes)), share, largest_member(holder, unit)});
  };
  for (const Holder& holder : holders.rows) {
    add_row(holder, format_share(total(holder.bytes), total(all)));
    table.bars.push_back(static_cast<double>(total(holder.bytes)) / static_cast<double>(longest));
  }
  add_row({"total", "", all}, "");
  return table;
}

Table block_table(const std::string& title, const BlockLists& lists, const SpaceFigures& space,
                  const std::string& prefix, const ReportOptions& options) {
  const analysis::Families families = analysis::families_of(space.layers, options.fold);
  const std::vector<analysis::BlockRow> rows = analysis::largest_blocks(lists, families, options);
  Table table{{{title},
               {"", Column::words},
               {"shape", Column::words},
               {"made by", Column::words},
               {"layer", Column::aside},
               {"at", Column::words}},
              {}};
  const bool has_sites = std::ranges::any_of(rows, [](const analysis::BlockRow& row) { return !row.at.empty(); });
  if (!has_sites) table.columns[4].kind = Column::words;
  for (const auto& [bytes, count, role, shape, made_by, layer, at] : rows) {
    const std::string label = layer.empty() ? "" : analysis::without_prefix(layer, prefix);
    table.rows.push_back(
        {format_size(bytes),
         role ? analysis::with_count(analysis::heading_of(*role), count) : absl::StrFormat("%d more", count), shape,
         made_by, at.empty() && has_sites ? "" : label, at.empty() && has_sites && role ? "no site, in " + label : at});
  }
  return table;
}

}  // namespace layermem::render
