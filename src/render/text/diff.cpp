#include "render/formats.hpp"

#include "analysis/layers.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace layermem::render {
namespace {

using absl::StrFormat;
using analysis::Diff, analysis::LayerDiff, analysis::SpaceDiff;

const char* sign_of(Bytes change) { return change < 0 ? "-" : "+"; }

std::string show_change(Bytes change, const Unit& unit) {
  return change == 0 ? nothing : sign_of(change) + unit.show(std::abs(change));
}

std::string status_of(const LayerDiff& layer) {
  return !layer.exists.before ? "added" : !layer.exists.after ? "removed" : "";
}

std::string run_words(const RankFigures& rank) {
  std::vector<std::string> parts{rank.program, counted(rank.world_size, "rank"), counted(rank.steps, "step")};
  std::ranges::move(labels_of(rank), std::back_inserter(parts));
  return absl::StrJoin(parts, " · ");
}

std::string peak_words(const analysis::Peak& peak) {
  return peak.at ? StrFormat("rank %d, %s", peak.rank, describe(*peak.at)) : "no block";
}

std::vector<Line> peak_lines(const SpaceDiff& space, bool has_gaps) {
  const auto& [before, after] = space.peak;
  const Bytes change = space.change();
  std::string line = StrFormat("The %s peak ", space.name);
  line += change == 0 ? "stays at " + format_size(after.bytes)
                      : StrFormat("%s by %s, from %s to %s", change > 0 ? "grows" : "falls",
                                  format_size(std::abs(change)), format_size(before.bytes), format_size(after.bytes));
  if (change != 0 && before.bytes != 0)
    line += StrFormat(" (%+.1f%%)", 100 * static_cast<double>(change) / static_cast<double>(before.bytes));
  std::vector<Line> lines{{Line::strong, line + "."}};
  const std::string was = peak_words(before), is = peak_words(after);
  lines.push_back({Line::plain, was == is ? "Both: " + is + "." : "Before: " + was + ". After: " + is + "."});
  if (space.allowed && has_gaps && !space.is_over_budget()) {
    lines.push_back({Line::warning, "The budget cannot be checked, since a peak may be too low."});
  } else if (space.allowed) {
    lines.push_back({space.is_over_budget() ? Line::warning : Line::plain,
                     StrFormat("%s the budget: it may grow by %s.", space.is_over_budget() ? "Over" : "Within",
                               format_size(*space.allowed))});
  }
  return lines;
}

/// The sum of `layers`, as one.
LayerDiff sum_of(std::string name, std::span<const LayerDiff> layers) {
  LayerDiff sum{std::move(name), "", {true, true}};
  for (const LayerDiff& layer : layers) {
    for (const Role role : roles) {
      sum.at_peak.before[role] += layer.at_peak.before[role];
      sum.at_peak.after[role] += layer.at_peak.after[role];
    }
  }
  return sum;
}

Unit unit_for(std::span<const LayerDiff> layers, const auto& bytes_of) {
  Bytes most = 0;
  for (const LayerDiff& layer : layers) most = std::max(most, bytes_of(layer));
  return Unit::for_peak(most);
}

Table peak_changes(const SpaceDiff& space, const ReportOptions& options) {
  std::vector<LayerDiff> layers = space.layers;
  std::erase_if(layers, [](const LayerDiff& layer) { return !layer.differs_at_peak(); });
  if (layers.empty()) return {};
  const LayerDiff all = sum_of("total", layers);
  if (const std::size_t shown = shown_rows(layers.size(), options); shown + 1 < layers.size()) {
    layers[shown] = sum_of(StrFormat("%d more", layers.size() - shown), std::span(layers).subspan(shown));
    layers.resize(shown + 1);
  }
  layers.push_back(all);
  const Unit unit = unit_for(layers, [](const LayerDiff& layer) {
    return std::abs(layer.change(std::ranges::max(roles, {}, [&](Role role) { return std::abs(layer.change(role)); })));
  });
  std::vector<Role> changed;
  std::ranges::copy_if(roles, std::back_inserter(changed), [&](Role role) {
    return std::ranges::any_of(layers, [&](const LayerDiff& layer) { return layer.change(role) != 0; });
  });
  Table table{{{StrFormat("Change at the peak, %s", unit.name), Column::words}, {"", Column::type}}, {}, true};
  for (const Role role : changed) table.columns.push_back({analysis::heading_of(role)});
  table.columns.insert(table.columns.end(), {{"total"}, {"", Column::words}});
  for (const LayerDiff& layer : layers) {
    Row& row = table.rows.emplace_back(Row{layer.name, layer.type});
    for (const Role role : changed) row.push_back(show_change(layer.change(role), unit));
    row.insert(row.end(), {show_change(layer.change(), unit), status_of(layer)});
  }
  return table;
}

/// It holds wherever the peak has moved to.
Table max_changes(const SpaceDiff& space, const ReportOptions& options) {
  std::vector<LayerDiff> layers = space.layers;
  const Bytes noise = options.top == 0 ? 0 : std::max(space.peak.before.bytes, space.peak.after.bytes) / 1000;
  std::erase_if(layers, [&](const LayerDiff& layer) { return std::abs(layer.max_change()) <= noise; });
  std::ranges::stable_sort(layers, std::greater(), [](const LayerDiff& layer) { return std::abs(layer.max_change()); });
  const Unit unit = unit_for(layers, [](const LayerDiff& layer) { return std::abs(layer.max_change()); });
  Table table{{{StrFormat("Change in the most ever held, %s", unit.name), Column::words},
               {"", Column::type},
               {"before"},
               {"after"},
               {"change"},
               {"", Column::words}},
              {}};
  for (const LayerDiff& layer : std::span(layers).first(shown_rows(layers.size(), options))) {
    table.rows.push_back({layer.name, layer.type, unit.show(layer.max_bytes.before), unit.show(layer.max_bytes.after),
                          show_change(layer.max_change(), unit), status_of(layer)});
  }
  add_left_out(table, layers.size() - table.rows.size());
  return table;
}

List layer_list(const SpaceDiff& space, const ReportOptions& options) {
  List list{"Layers", {}};
  for (const char* status : {"added", "removed"}) {
    std::vector<std::string> names;
    for (const LayerDiff& layer : space.layers) {
      if (status_of(layer) == status) names.push_back(layer.name);
    }
    const std::size_t count = names.size();
    names.resize(shown_rows(count, options));
    if (names.size() < count) names.push_back(StrFormat("and %d more", count - names.size()));
    if (count != 0) list.items.push_back({status, absl::StrJoin(names, ", ")});
  }
  return list;
}

Document document_of(const Diff& diff) {
  std::vector<Line> head{{Line::plain, "Before: " + run_words(diff.first_ranks.before)},
                         {Line::plain, "After:  " + run_words(diff.first_ranks.after)}};
  for (const auto* sentences : {&diff.gaps, &diff.warnings}) {
    for (const std::string& sentence : *sentences) head.push_back({Line::warning, sentence});
  }
  Document document{head};
  for (const SpaceDiff& space : diff.spaces) {
    document.emplace_back(peak_lines(space, !diff.gaps.empty()));
    for (const Table& table : {peak_changes(space, diff.options), max_changes(space, diff.options)}) {
      if (!table.rows.empty()) document.emplace_back(table);
    }
    if (List list = layer_list(space, diff.options); !list.items.empty()) document.emplace_back(std::move(list));
  }
  return document;
}

}  // namespace

std::string render(const Diff& diff, std::string_view format) {
  if (format == "json") return as_json(diff);
  return format == "markdown" ? lay_out_markdown(document_of(diff))
                              : lay_out_text(document_of(diff), diff.options.color);
}

}  // namespace layermem::render
