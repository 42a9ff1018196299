#include "render/formats.hpp"

#include "analysis/blocks.hpp"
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
  return peak.at ? StrFormat("rank %d, %s", peak.rank,
                             describe(*peak.at) + (peak.at->activity == Activity::evaluation ? ", in evaluation" : ""))
                 : "no block";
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
  for (const LayerDiff& layer : layers) sum.add_at_peak(layer);
  return sum;
}

std::size_t count_of(std::span<const LayerDiff> families) {
  std::size_t count = 0;
  for (const LayerDiff& family : families) count += family.count;
  return count;
}

/// Takes the shared prefix off their names and adds their counts. Returns the prefix.
std::string label(std::span<LayerDiff> families) {
  std::vector<std::string> names;
  for (const LayerDiff& family : families) names.push_back(family.name);
  std::string prefix = analysis::shared_prefix(names);
  for (LayerDiff& family : families)
    family.name = analysis::with_count(analysis::without_prefix(family.name, prefix), family.count);
  return prefix;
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
  layers = analysis::folded(std::move(layers));
  std::size_t shown = shown_rows(layers.size(), options);
  if (shown + 1 == layers.size()) ++shown;
  const std::string prefix = label(std::span(layers).first(shown));
  if (const std::span rest = std::span(layers).subspan(shown); !rest.empty()) {
    layers[shown] = sum_of(StrFormat("%d more", count_of(rest)), rest);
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
  Table table{
      {{StrFormat("Change at the peak, %s%s", unit.name, in_prefix(prefix)), Column::words}, {"", Column::aside}},
      {},
      true};
  for (const Role role : changed) table.columns.push_back(column_of(role));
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
  layers = analysis::folded(std::move(layers));
  std::ranges::stable_sort(layers, std::greater(), [](const LayerDiff& layer) { return std::abs(layer.max_change()); });
  const Unit unit = unit_for(layers, [](const LayerDiff& layer) { return std::abs(layer.max_change()); });
  const std::span shown = std::span(layers).first(shown_rows(layers.size(), options));
  Table table{{{StrFormat("Change in the most ever held, %s%s", unit.name, in_prefix(label(shown))), Column::words},
               {"", Column::aside},
               {"before"},
               {"after"},
               {"change"},
               {"", Column::words}},
              {}};
  for (const LayerDiff& layer : shown) {
    if (layer.count > 1) table.captions = {"A family has the figures of the member that changed most."};
    table.rows.push_back({layer.name, layer.type, unit.show(layer.max_bytes.before), unit.show(layer.max_bytes.after),
                          show_change(layer.max_change(), unit), status_of(layer)});
  }
  add_left_out(table, count_of(std::span(layers).subspan(shown.size())));
  return table;
}

Table line_changes(const SpaceDiff& space, const ReportOptions& options) {
  if (!space.lines) return {};
  const std::span shown = std::span(*space.lines).first(shown_rows(space.lines->size(), options));
  const auto latest = [](const analysis::LineDiff& line) {
    return line.made.after.value_or(line.made.before.value_or(Provenance()));
  };
  analysis::SiteNames names;
  Bytes most = 0;
  for (const analysis::LineDiff& line : shown) {
    names.add(latest(line));
    most = std::max({most, line.bytes.before, line.bytes.after});
  }
  const Unit unit = Unit::for_peak(most);
  Table table{{{StrFormat("Change by line, %s", unit.name), Column::words},
               {"before"},
               {"after"},
               {"change"},
               {"made by", Column::words}},
              {}};
  for (const analysis::LineDiff& line : shown) {
    const Provenance made = latest(line);
    std::string name = made.site ? names.of(made) : "no site, or a small one";
    if (const auto& was = line.made.before; was && was->site && made.site && was->site->line != made.site->line)
      name += StrFormat(" (was line %d)", was->site->line);
    constexpr std::size_t most_operators = 3;
    std::vector<std::string> operators(std::min(line.operators.size(), most_operators));
    std::ranges::transform(std::span(line.operators).first(operators.size()), operators.begin(),
                           analysis::short_operator);
    if (operators.size() < line.operators.size()) operators.emplace_back("…");
    table.rows.push_back({name, unit.show(line.bytes.before), unit.show(line.bytes.after),
                          show_change(line.change(), unit), absl::StrJoin(operators, ", ")});
  }
  add_left_out(table, space.lines->size() - shown.size());
  return table;
}

List layer_list(const SpaceDiff& space, const ReportOptions& options) {
  List list{"Layers", {}};
  for (const char* status : {"added", "removed"}) {
    std::vector<std::string> names;
    for (const LayerDiff& layer : analysis::folded(space.layers)) {
      if (status_of(layer) == status) names.push_back(analysis::with_count(layer.name, layer.count));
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
  for (const std::string& sentence : diff.notes) head.push_back({Line::plain, sentence});
  Document document{head};
  for (const SpaceDiff& space : diff.spaces) {
    document.emplace_back(peak_lines(space, !diff.gaps.empty()));
    for (const Table& table :
         {peak_changes(space, diff.options), line_changes(space, diff.options), max_changes(space, diff.options)}) {
      if (!table.rows.empty()) document.emplace_back(table);
    }
    if (List list = layer_list(space, diff.options); !list.items.empty()) document.emplace_back(std::move(list));
  }
  return document;
}

}  // namespace

std::string render(const Diff& diff, std::string_view format) {
  if (format == "json") return as_json(diff);
  return format == "markdown" ? lay_out_markdown(document_of(diff)) : lay_out_text(document_of(diff), diff.options);
}

}  // namespace layermem::render
