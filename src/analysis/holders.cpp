
#include "analysis/layers.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

constexpr std::size_t most_families = 6;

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

/// Of what `all` held at the peak, which sums to `sum`.
std::vector<Holder> holders_of(const std::vector<LayerFigures>& all, Bytes sum, const ReportOptions& options) {
  std::vector<const LayerFigures*> layers;
  for (const LayerFigures& layer : all) {
    if (total(layer.at_peak) != 0) layers.push_back(&layer);
  }
  const auto order = Order::parse(options.sort);
  std::ranges::stable_sort(layers, [&](const auto* a, const auto* b) { return order.before(*a, *b, true); });

  std::vector<Holder> rows, rest;
  const std::size_t shown = shown_rows(layers.size(), options);
  for (const LayerFigures* layer : layers) {
    (rows.size() < shown ? rows : rest).push_back({layer->name, layer->type, layer->at_peak, 1});
  }
  summarize(rest, sum, rows);
  return rows;
}

}  // namespace

std::vector<Holder> holders_at_peak(const SpaceFigures& space, const ReportOptions& options) {
  return holders_of(space.layers, space.peak_bytes, options);
}

std::vector<Holder> holders_at_end(const SpaceFigures& space, const ReportOptions& options) {
  std::vector<LayerFigures> layers;
  layers.reserve(space.layers.size());
  for (const LayerFigures& layer : space.layers) {
    layers.push_back({.name = layer.name, .type = layer.type, .at_peak = layer.live});
  }
  return holders_of(layers, space.live_bytes, options);
}

std::vector<Holder> holders_at(const Failure& failure, const ReportOptions& options) {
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
  return rows;
}

}  // namespace layermem::analysis
