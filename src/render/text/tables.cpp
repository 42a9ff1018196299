#include "render/text/tables.hpp"

#include "support/sizes.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <span>
#include <utility>

namespace layermem::render {
namespace {

using analysis::LayerAcross;

struct Listed {
  std::vector<const LayerAcross*> layers;
  std::size_t left_out = 0;
};

Listed largest_layers(const analysis::SpaceAcross& space, const ReportOptions& options) {
  std::vector<const LayerAcross*> layers = space.in_model_order();
  std::erase_if(layers, [](const LayerAcross* layer) { return layer->figures.max_bytes == 0; });
  const auto order = analysis::Order::parse(options.sort);
  std::ranges::stable_sort(layers,
                           [&](const auto* a, const auto* b) { return order.before(a->figures, b->figures, false); });
  const std::size_t count = layers.size();
  layers.resize(shown_rows(count, options));
  return {layers, count - layers.size()};
}

}  // namespace

void add_left_out(Table& table, std::size_t count) {
  if (count == 0) return;
  table.rows.emplace_back(table.columns.size()).front() = absl::StrFormat("%d more", count);
}

Unit Unit::for_peak(Bytes peak) {
  constexpr Bytes kib = 1024, mib = kib * kib, gib = kib * mib;
  if (peak < kib) return {"B", 1};
  if (peak < mib) return {"KiB", kib};
  return peak < 16 * gib ? Unit{"MiB", mib} : Unit{"GiB", gib};
}

std::string Unit::show_tenths(Bytes tenths) const {
  return bytes == 1 ? std::to_string(tenths / 10) : absl::StrFormat("%d.%d", tenths / 10, tenths % 10);
}

Table max_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const Unit unit = Unit::for_peak(space.worst.peak_bytes);
  const auto [layers, left_out] = largest_layers(space, options);
  const bool several_ranks = space.peaks.size() > 1;

  Table table{{{absl::StrFormat("Most ever held, %s", unit.name), Column::words}, {"", Column::type}}, {}};
  for (const LayerAcross* layer : layers) table.rows.push_back({layer->figures.name, layer->figures.type});
  const auto add_column = [&, &layers = layers](const char* heading, const auto& cell) {
    table.columns.push_back({heading});
    for (std::size_t i = 0; i < layers.size(); ++i) table.rows[i].push_back(cell(*layers[i]));
  };
  for (const Role role : roles) {
    if (std::ranges::all_of(layers, [&](const LayerAcross* layer) { return layer->figures.max[role] == 0; })) continue;
    add_column(analysis::heading_of(role),
               [&](const LayerAcross& layer) { return unit.show(layer.figures.max[role]); });
  }
  add_column("at once", [&](const LayerAcross& layer) { return unit.show(layer.figures.max_bytes); });
  if (several_ranks) add_column("rank", [](const LayerAcross& layer) { return std::to_string(layer.rank); });
  add_left_out(table, left_out);
  return table;
}

Table ranks_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const Unit unit = Unit::for_peak(space.worst.peak_bytes);
  const auto [layers, left_out] = largest_layers(space, options);
  Table table{{{absl::StrFormat("Most held at once, across ranks, %s", unit.name), Column::words},
               {"min"},
               {"median"},
               {"mean"},
               {"max"},
               {"rank of max"},
               {"ranks"}},
              {}};
  for (const LayerAcross* layer : layers) {
    const analysis::Spread spread = analysis::spread_of(layer->max_bytes);
    table.rows.push_back({layer->figures.name, unit.show(spread.min), unit.show(spread.median), unit.show(spread.mean),
                          unit.show(spread.max), std::to_string(layer->rank), std::to_string(layer->max_bytes.size())});
  }
  add_left_out(table, left_out);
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
  struct Shard {
    const LayerAcross* layer;
    const TensorFigures* tensor;
    std::size_t place;
  };
  std::vector<Shard> shards;
  for (const LayerAcross* layer : space.in_model_order()) {
    for (const TensorFigures& tensor : layer->figures.tensors) {
      if (tensor.border_copy || tensor.halo_bytes != 0 || tensor.local_shape != tensor.global_shape) {
        shards.push_back({layer, &tensor, shards.size()});
      }
    }
  }
  // Keep the rows that show what sharding costs, in the model's order.
  const std::size_t count = shards.size();
  std::ranges::stable_sort(shards, std::greater(), [](const Shard& shard) {
    return std::tuple(shard.tensor->border_copy, shard.tensor->halo_bytes, shard.tensor->bytes);
  });
  const auto costly =
      std::ranges::count_if(shards, [](const Shard& s) { return s.tensor->border_copy || s.tensor->halo_bytes != 0; });
  shards.resize(shown_rows(costly == 0 || options.top == 0 ? count : costly, options));
  std::ranges::sort(shards, {}, &Shard::place);

  Table table{{{"Shards", Column::words},
               {"global", Column::words},
               {"local", Column::words},
               {"with halo", Column::words},
               {"size"},
               {"halo"},
               {"exchange buffers"},
               {"rank"}},
              {}};
  const bool duplicates = std::ranges::any_of(shards, [](const Shard& s) { return s.tensor->duplicate_bytes != 0; });
  if (duplicates) {
    table.columns.end()[-2] = {"buffers"};  // to leave room for the names
    table.columns.insert(table.columns.end() - 2, {"duplicate"});
  }
  const auto shape = [](const std::vector<std::int64_t>& extents) { return absl::StrJoin(extents, "x"); };
  const LayerAcross* previous = nullptr;
  for (const auto& [layer, tensor, place] : shards) {
    const Bytes exchange = std::exchange(previous, layer) == layer ? 0 : layer->figures.max[Role::communication];
    const bool has_halo = tensor->halo_bytes != 0;
    table.rows.push_back({layer->figures.name + " " + tensor->name + (tensor->border_copy ? " (border copy)" : ""),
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
