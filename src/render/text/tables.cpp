#include "render/text/tables.hpp"

#include "support/sizes.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace layermem::render {
namespace {

using analysis::LayerAcross;

/// A family, for which its largest member stands.
struct Listed {
  const LayerAcross* layer;
  std::string label, member;
};

struct Listing {
  std::string prefix;
  std::vector<Listed> rows;
  std::size_t left_out = 0;  // layers
};

analysis::Families families_across(const analysis::SpaceAcross& space, const ReportOptions& options) {
  if (!options.fold) return {};
  std::vector<analysis::Families::Layer> layers;
  for (const LayerAcross* layer : space.in_model_order()) layers.push_back({layer->figures.name, layer->figures.type});
  return analysis::Families(layers);
}

Listing largest_layers(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const analysis::Families families = families_across(space, options);
  std::vector<const LayerAcross*> layers = space.in_model_order();
  std::erase_if(layers, [](const LayerAcross* layer) { return layer->figures.max_bytes == 0; });
  const auto order = analysis::Order::parse(options.sort);
  std::ranges::stable_sort(layers,
                           [&](const auto* a, const auto* b) { return order.before(a->figures, b->figures, false); });
  Listing listing{.prefix = {}, .rows = {}, .left_out = layers.size()};
  auto groups =
      analysis::grouped(std::move(layers), [&](const LayerAcross* each) { return families.of(each->figures.name); });
  groups.resize(shown_rows(groups.size(), options));
  std::vector<std::string> names;
  names.reserve(groups.size());
  for (const auto& members : groups) {
    const std::string& first = members.front()->figures.name;
    names.push_back(members.size() == 1 ? first : families.of(first));
  }
  listing.prefix = analysis::shared_prefix(names);
  for (std::size_t i = 0; i < groups.size(); ++i) {
    const auto most = [](const LayerAcross* layer) { return layer->figures.max_bytes; };
    const LayerAcross* largest =
        order.kind == analysis::Order::by_role ? groups[i].front() : std::ranges::max(groups[i], {}, most);
    const bool are_equal = most(largest) == most(std::ranges::min(groups[i], {}, most));
    listing.rows.push_back({largest,
                            analysis::with_count(analysis::without_prefix(names[i], listing.prefix), groups[i].size()),
                            groups[i].size() == 1 ? ""
                            : are_equal           ? "all equal"
                                                  : analysis::member_label(largest->figures.name, names[i])});
    listing.left_out -= groups[i].size();
  }
  return listing;
}

void finish_table(Table& table, const Listing& listing) {
  add_left_out(table, listing.left_out);
  if (std::ranges::any_of(listing.rows, [](const Listed& row) { return !row.member.empty(); }))
    table.captions = {"A family has the figures of its largest member."};
}

struct Shard {
  const LayerAcross* layer;
  const TensorFigures* tensor;
  std::size_t place;
  std::string name{};  // of its layer, or of its family
  std::size_t count = 1;
};

/// In the model's order. Where a family's members have a tensor that is alike in all, it is listed once.
std::vector<Shard> shards_of(const analysis::SpaceAcross& space, const ReportOptions& options) {
  std::vector<Shard> all, listed;
  for (const LayerAcross* layer : space.in_model_order()) {
    for (const TensorFigures& tensor : layer->figures.tensors) {
      if (tensor.border_copy || tensor.halo_bytes != 0 || tensor.local_shape != tensor.global_shape) {
        all.push_back({layer, &tensor, all.size(), layer->figures.name});
      }
    }
  }
  if (all.empty()) return all;
  const analysis::Families families = families_across(space, options);
  const auto tensor_of = [&](const Shard& each) {
    return std::tuple(families.of(each.name), each.tensor->name, each.tensor->border_copy);
  };
  const auto figures_of = [](const Shard& each) {
    const TensorFigures& t = *each.tensor;
    return std::tie(t.global_shape, t.local_shape, t.stored_shape, t.bytes, t.duplicate_bytes, t.measured,
                    each.layer->figures.max[Role::communication], each.layer->rank);
  };
  for (std::vector<Shard>& same : analysis::grouped(std::move(all), tensor_of)) {
    if (same.size() > 1 && std::ranges::count(same, figures_of(same.front()), figures_of) == std::ssize(same)) {
      same.front().name = families.of(same.front().layer->figures.name);
      same.front().count = same.size();
      same.resize(1);
    }
    std::ranges::move(same, std::back_inserter(listed));
  }
  std::ranges::sort(listed, {}, &Shard::place);
  return listed;
}

}  // namespace

Table Table::compact() const {
  Table table = *this;
  for (std::size_t i = columns.size(); i-- > 1;) {
    if (std::ranges::any_of(rows, [&](const Row& row) { return !row[i].empty(); })) continue;
    table.columns.erase(table.columns.begin() + static_cast<std::ptrdiff_t>(i));
    for (Row& row : table.rows) row.erase(row.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return table;
}

Column column_of(Role role) {
  constexpr std::array short_headings{"wts",  "grads", "optim", "acts",  "a.grad",
                                      "work", "comm",  "other", "undec", "KV"};
  return {analysis::heading_of(role), Column::number, short_headings.at(static_cast<std::size_t>(role))};
}

std::string in_prefix(const std::string& prefix) { return prefix.empty() ? "" : ", in " + prefix; }

void add_left_out(Table& table, std::size_t count) {
  if (count == 0) return;
  table.rows.emplace_back(table.columns.size()).front() = absl::StrFormat("%d more", count);
}

Unit Unit::for_peak(Bytes peak) {
  constexpr std::array names{"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  const std::string size = format_size(peak);
  const auto power = std::ranges::find(names, size.substr(size.find(' ') + 1)) - names.begin();
  const Bytes bytes = Bytes{1} << (10 * power);
  return {names.at(power), bytes, power >= 3 && peak / bytes < 10};
}

std::string Unit::show(Bytes amount) const {
  const std::string pad = has_hundredths ? " " : "";
  if (amount == 0) return nothing;
  if (bytes == 1) return std::to_string(amount);
  const double value = static_cast<double>(amount) / static_cast<double>(bytes);
  if (has_hundredths && value < 0.995)
    return value < 0.005 ? "<0.01" : absl::StrFormat("%.2f", std::round(100 * value) / 100);
  return value < 0.05 ? "<0.1" : absl::StrFormat("%.1f%s", std::round(10 * value) / 10, pad);
}

Table max_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const Unit unit = Unit::for_peak(space.worst.peak_bytes);
  const Listing listing = largest_layers(space, options);
  const std::vector<Listed>& rows = listing.rows;
  Table table{{{absl::StrFormat("Most ever held, %s%s", unit.name, in_prefix(listing.prefix)), Column::words},
               {"", Column::aside}},
              {}};
  for (const Listed& row : rows) table.rows.push_back({row.label, row.layer->figures.type});
  const auto add_column = [&](Column column, const auto& cell) {
    table.columns.push_back(std::move(column));
    for (std::size_t i = 0; i < rows.size(); ++i) table.rows[i].push_back(cell(rows[i]));
  };
  for (const Role role : roles) {
    if (std::ranges::all_of(rows, [&](const Listed& row) { return row.layer->figures.max[role] == 0; })) continue;
    add_column(column_of(role), [&](const Listed& row) { return unit.show(row.layer->figures.max[role]); });
  }
  add_column({"at once"}, [&](const Listed& row) { return unit.show(row.layer->figures.max_bytes); });
  if (space.peaks.size() > 1) add_column({"rank"}, [](const Listed& row) { return std::to_string(row.layer->rank); });
  add_column({"largest", Column::words}, [](const Listed& row) { return row.member; });
  finish_table(table, listing);
  return table;
}

Table ranks_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const Unit unit = Unit::for_peak(space.worst.peak_bytes);
  const Listing listing = largest_layers(space, options);
  Table table{
      {{absl::StrFormat("Most held at once, across ranks, %s%s", unit.name, in_prefix(listing.prefix)), Column::words},
       {"min"},
       {"median"},
       {"mean"},
       {"max"},
       {"rank of max", Column::number, "at rank"},
       {"ranks"},
       {"largest", Column::words}},
      {}};
  for (const auto& [layer, label, member] : listing.rows) {
    const analysis::Spread spread = analysis::spread_of(layer->max_bytes);
    table.rows.push_back({label, unit.show(spread.min), unit.show(spread.median), unit.show(spread.mean),
                          unit.show(spread.max), std::to_string(layer->rank), std::to_string(layer->max_bytes.size()),
                          member});
  }
  finish_table(table, listing);
  return table;
}

Table node_table(const Summary& summary) {
  std::vector<analysis::Node> nodes = summary.nodes;
  std::ranges::stable_sort(nodes, std::greater(), [](const analysis::Node& node) {
    return node.limit ? static_cast<double>(node.limit->most_used_bytes) / static_cast<double>(node.limit->bytes) : 0;
  });
  Table table{{{"Nodes, host memory", Column::words},
               {"ranks"},
               {"sum of peaks"},
               {"sum of most resident"},
               {"shared limit"},
               {"", Column::words},
               {"most in use"},
               {""}},
              {}};
  for (const analysis::Node& node : std::span(nodes).first(shown_rows(nodes.size(), summary.merged.options))) {
    Row& row = table.rows.emplace_back(Row{node.host, std::to_string(node.ranks.size()), format_size(node.peak_bytes),
                                           node.most_charged_bytes ? format_size(*node.most_charged_bytes) : "n/a"});
    if (const std::optional<Limit>& limit = node.limit) {
      row.insert(row.end(), {format_size(limit->bytes), name_of(limit->kind), format_size(limit->most_used_bytes),
                             format_share(limit->most_used_bytes, limit->bytes)});
    } else {
      row.insert(row.end(), {"n/a", "", "n/a", ""});
    }
  }
  add_left_out(table, nodes.size() - table.rows.size());
  return table;
}

Table shard_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  std::vector<Shard> shards = shards_of(space, options);
  // Keep the rows that show what sharding costs, in the model's order.
  const std::size_t count = shards.size();
  std::ranges::stable_sort(shards, std::greater(), [](const Shard& shard) {
    return std::tuple(shard.tensor->border_copy, shard.tensor->halo_bytes, shard.tensor->bytes);
  });
  const auto costly =
      std::ranges::count_if(shards, [](const Shard& s) { return s.tensor->border_copy || s.tensor->halo_bytes != 0; });
  shards.resize(shown_rows(costly == 0 || options.top == 0 ? count : costly, options));
  std::ranges::sort(shards, {}, &Shard::place);

  std::vector<std::string> names(shards.size());
  std::ranges::transform(shards, names.begin(), &Shard::name);
  const std::string prefix = analysis::shared_prefix(names);
  Table table{{{"Shards" + in_prefix(prefix), Column::words},
               {"global", Column::words},
               {"local", Column::words},
               {"with halo", Column::words},
               {"size"},
               {"halo"},
               {"exchange buffers", Column::number, "buffers"},
               {"rank"}},
              {}};
  const bool duplicates = std::ranges::any_of(shards, [](const Shard& s) { return s.tensor->duplicate_bytes != 0; });
  if (duplicates) table.columns.insert(table.columns.end() - 2, {"duplicate"});
  const auto shape = [](const std::vector<std::int64_t>& extents) { return absl::StrJoin(extents, "x"); };
  const LayerAcross* previous = nullptr;
  for (const auto& [layer, tensor, place, name, members] : shards) {
    const Bytes exchange = std::exchange(previous, layer) == layer ? 0 : layer->figures.max[Role::communication];
    const bool has_halo = tensor->halo_bytes != 0;
    table.rows.push_back({analysis::with_count(analysis::without_prefix(name, prefix) + " " + tensor->name, members) +
                              (tensor->border_copy ? " (border copy)" : ""),
                          shape(tensor->global_shape), shape(tensor->local_shape),
                          has_halo ? shape(tensor->stored_shape) : nothing,
                          (tensor->measured ? "" : "~") + format_size(tensor->bytes),
                          has_halo ? format_share(tensor->halo_bytes, tensor->bytes) : nothing,
                          exchange == 0 ? nothing : format_size(exchange), std::to_string(layer->rank)});
    if (Row& row = table.rows.back(); duplicates) {
      row.insert(row.end() - 2, tensor->duplicate_bytes == 0 ? nothing : format_size(tensor->duplicate_bytes));
    }
    if (!tensor->measured) {
      table.captions = {"~ is from the shape alone: no source saw those bytes, and no other figure includes them."};
    }
  }
  add_left_out(table, count - shards.size());
  return table;
}

}  // namespace layermem::render
