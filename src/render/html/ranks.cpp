#include "render/html/html.hpp"
#include "support/text.hpp"

#include <algorithm>

namespace layermem::render {
namespace {

using analysis::LayerAcross, analysis::Standing;

constexpr std::size_t most_rows = 1000, most_shards = 16'384;

/// A cell has the most that any of `width` consecutive ranks held, or -1 if none has the layer.
Json data_of_heat(const std::vector<int>& ranks, const analysis::SpaceAcross& space, std::size_t most_cells) {
  std::vector<const LayerAcross*> layers = space.in_model_order();
  std::erase_if(layers, [](const LayerAcross* layer) { return layer->figures.max_bytes == 0; });
  const std::size_t count = layers.size();
  std::ranges::stable_sort(layers, std::greater(), [](const LayerAcross* layer) { return layer->figures.max_bytes; });
  layers.resize(std::min(count, most_rows));
  std::ranges::sort(layers, {}, &LayerAcross::place);

  const std::size_t width = std::max<std::size_t>(1, (ranks.size() * layers.size() + most_cells - 1) / most_cells);
  const auto data_of_row = [&](const LayerAcross* layer) -> Json {
    std::vector<Bytes> cells((ranks.size() + width - 1) / width, -1);
    for (std::size_t i = 0; i < layer->ranks.size(); ++i) {
      Bytes& cell = cells.at((std::ranges::lower_bound(ranks, layer->ranks[i]) - ranks.begin()) / width);
      cell = std::max(cell, layer->max_bytes.at(i));
    }
    return {{"name", printable(layer->figures.name)}, {"cells", cells}};
  };
  return {{"width", width}, {"left_out", count - layers.size()}, {"rows", list_of(layers, data_of_row)}};
}

/// By tensor. A shard is its rank, its index or nothing, its local and stored shapes, and its bytes and halo bytes.
Json data_of_shards(const std::vector<const Standing*>& standings) {
  Json tensors = Json::array();
  std::map<std::string, std::size_t> places;
  const std::size_t most_tensors = std::clamp<std::size_t>(most_shards / standings.size(), 1, 16);
  for (const Standing* standing : standings) {
    for (const auto& [layer, tensor] : standing->shards) {
      const std::string name = printable(layer + " " + tensor.name);
      if (!places.contains(name) && places.size() == most_tensors) continue;
      const auto [place, is_new] = places.try_emplace(name, tensors.size());
      if (is_new) tensors.push_back({{"name", name}, {"counts", tensor.shard_counts}, {"shards", Json::array()}});
      tensors[place->second]["shards"].push_back(Json::array({standing->rank, tensor.shard_index, tensor.local_shape,
                                                              tensor.stored_shape, tensor.bytes, tensor.halo_bytes}));
    }
  }
  return tensors;
}

}  // namespace

Json data_of_ranks(const analysis::Merged& merged, const analysis::SpaceAcross& space, std::size_t most_cells) {
  std::vector<const Standing*> standings;
  std::vector<int> ranks;
  for (const Standing& standing : merged.standings) {
    if (!analysis::is_picked(standing.space, space.worst.name)) continue;
    standings.push_back(&standing);
    ranks.push_back(standing.rank);
  }
  return {{"ranks", ranks},
          {"peaks", list_of(standings, [](const Standing* standing) { return standing->peak_bytes; })},
          {"heat", ranks.size() > 1 ? data_of_heat(ranks, space, most_cells) : Json()},
          {"tensors", data_of_shards(standings)}};
}

}  // namespace layermem::render
