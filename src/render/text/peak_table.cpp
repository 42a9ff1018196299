#include "analysis/layers.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::render {
namespace {

constexpr std::size_t most_families = 6;

struct Holder {
  std::string name, type;
  ByRole bytes;
  std::size_t layers = 0;

  void add(const Holder& other) {
    type = layers == 0 || type == other.type ? other.type : "";
    for (const Role role : roles) bytes[role] += other.bytes[role];
    layers += other.layers;
  }
};

/// `blocks.*.mlp.fc1` for `blocks.17.mlp.fc1`; in a name with no such component, any number is a wildcard.
std::string family_of(const std::string& name) {
  for (const bool whole_components : {true, false}) {
    std::string family;
    for (std::size_t i = 0; i < name.size();) {
      const std::size_t end = std::min(name.find_first_not_of("0123456789", i), name.size());
      const bool whole = (i == 0 || name[i - 1] == '.') && (end == name.size() || name[end] == '.');
      const bool wild = end > i && (whole || !whole_components);
      family += wild ? "*" : name.substr(i, std::max<std::size_t>(end - i, 1));
      i = std::max(end, i + 1);
    }
    if (family != name) return family;
  }
  return name;
}

/// Sums `rest` into a few rows. In a deep model no one layer matters, but all of one kind do; so each family that holds
/// a twentieth of the peak gets a row.
void summarize(const std::vector<Holder>& rest, Bytes peak, std::vector<Holder>& rows) {
  std::map<std::string, Holder> by_family;
  for (const Holder& holder : rest) by_family[family_of(holder.name)].add(holder);
  std::vector<Holder> families;
  for (auto& [name, family] : by_family) {
    family.name = absl::StrFormat("%d more %s", family.layers, name);
    families.push_back(std::move(family));
  }
  std::ranges::stable_sort(families, std::greater(), [](const Holder& family) { return total(family.bytes); });

  Holder others;
  for (std::size_t listed = 0; const Holder& family : families) {
    if (family.layers > 1 && total(family.bytes) * 20 >= peak && listed++ < most_families) {
      rows.push_back(family);
    } else {
      others.add(family);
    }
  }
  if (others.layers != 0) rows.push_back({absl::StrFormat("%d more", others.layers), "", others.bytes, others.layers});
}

/// Rounds each of `amounts` up or down to tenths, so that they sum to `sum`. `owed` carries each place's rounding error
/// from call to call, and the places that are owed most are rounded up.
std::vector<Bytes> apportion(const std::vector<Bytes>& amounts, Bytes sum, const Unit& unit, std::vector<Bytes>& owed) {
  std::vector<Bytes> tenths;
  std::vector<std::size_t> inexact;
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    const Bytes remainder = amounts[i] * 10 % unit.bytes;
    tenths.push_back(amounts[i] * 10 / unit.bytes);
    sum -= tenths.back();
    owed[i] += remainder;
    if (remainder != 0) inexact.push_back(i);
  }
  std::ranges::stable_sort(inexact, std::greater(), [&](std::size_t i) { return owed[i]; });
  for (const std::size_t i : inexact) {
    if (sum-- <= 0) break;
    ++tenths[i];
    owed[i] -= unit.bytes;
  }
  return tenths;
}

/// Of what `all` held at the peak, which sums to `sum`.
std::vector<Holder> holders_of(const std::vector<LayerFigures>& all, Bytes sum, const ReportOptions& options) {
  std::vector<const LayerFigures*> layers;
  for (const LayerFigures& layer : all) {
    if (total(layer.at_peak) != 0) layers.push_back(&layer);
  }
  const auto order = analysis::Order::parse(options.sort);
  std::ranges::stable_sort(layers, [&](const auto* a, const auto* b) { return order.before(*a, *b, true); });

  std::vector<Holder> rows, rest;
  const std::size_t shown = shown_rows(layers.size(), options);
  for (const LayerFigures* layer : layers) {
    (rows.size() < shown ? rows : rest).push_back({layer->name, layer->type, layer->at_peak, 1});
  }
  summarize(rest, sum, rows);
  return rows;
}

Table table_of(const std::string& title, const std::vector<Holder>& holders, Bytes peak) {
  const Unit unit = Unit::for_peak(peak);
  Holder all;
  std::vector<Bytes> totals;
  for (const Holder& holder : holders) {
    all.add(holder);
    totals.push_back(total(holder.bytes));
  }

  Table table{{{title + ", " + unit.name, Column::words}, {"", Column::type}}, {}, true};
  std::vector<Role> shown;
  std::ranges::copy_if(roles, std::back_inserter(shown), [&](Role role) { return all.bytes[role] != 0; });
  for (const Role role : shown) table.columns.push_back({analysis::heading_of(role)});
  table.columns.insert(table.columns.end(), {{"total"}, {""}});

  std::vector<Bytes> owed_rows(holders.size()), owed_roles(shown.size()), sums(shown.size());
  const std::vector<Bytes> row_tenths = apportion(totals, unit.tenths(peak), unit, owed_rows);
  const Bytes longest = totals.empty() ? 1 : std::max<Bytes>(1, std::ranges::max(totals));
  for (std::size_t i = 0; i < holders.size(); ++i) {
    std::vector<Bytes> amounts(shown.size());
    std::ranges::transform(shown, amounts.begin(), [&](Role role) { return holders[i].bytes[role]; });
    const std::vector<Bytes> tenths = apportion(amounts, row_tenths[i], unit, owed_roles);
    Row& row = table.rows.emplace_back(Row{holders[i].name, holders[i].type});
    for (std::size_t column = 0; column < shown.size(); ++column) {
      row.push_back(amounts[column] == 0 ? nothing : unit.show_tenths(tenths[column]));
      sums[column] += tenths[column];
    }
    row.insert(row.end(), {unit.show_tenths(row_tenths[i]), format_share(totals[i], peak)});
    table.bars.push_back(static_cast<double>(totals[i]) / static_cast<double>(longest));
  }
  Row& last = table.rows.emplace_back(Row{"total", ""});
  for (const Bytes sum : sums) last.push_back(unit.show_tenths(sum));
  last.insert(last.end(), {unit.show(peak), ""});
  return table;
}

}  // namespace

Table peak_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const Bytes peak = space.worst.peak_bytes;
  return table_of(absl::StrFormat("At the peak, rank %d", space.worst_rank),
                  holders_of(space.worst.layers, peak, options), peak);
}

Table live_table(const std::string& title, const SpaceFigures& space, const ReportOptions& options) {
  std::vector<LayerFigures> layers;
  layers.reserve(space.layers.size());
  for (const LayerFigures& layer : space.layers) {
    layers.push_back({.name = layer.name, .type = layer.type, .at_peak = layer.live});
  }
  return table_of(title, holders_of(layers, space.live_bytes, options), space.live_bytes);
}

Table failure_table(int rank, const Failure& failure, const ReportOptions& options) {
  std::vector<LayerFigures> layers;
  layers.reserve(failure.holders.size());
  for (const Holding& holder : failure.holders) {
    layers.push_back({.name = holder.layer, .type = holder.type, .at_peak = holder.bytes});
  }
  std::vector<Holder> rows = holders_of(layers, failure.live_bytes, options);
  if (failure.other_holders != 0) {
    Holder others{"", "", failure.held_by_others, failure.other_holders};
    if (!rows.empty() && rows.back().name == absl::StrFormat("%d more", rows.back().layers)) {
      others.add(rows.back());
      rows.pop_back();
    }
    others.name = absl::StrFormat("%d more", others.layers);
    rows.push_back(std::move(others));
  }
  return table_of(absl::StrFormat("Held at the failure, rank %d", rank), rows, failure.live_bytes);
}

}  // namespace layermem::render
