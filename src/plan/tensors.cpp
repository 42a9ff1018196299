#include "plan/tensors.hpp"

namespace layermem::planning {
namespace {

/// `all` has the tensor in each run.
void resize(TensorFigures& tensor, std::span<const TensorFigures* const> all, const Growth& growth, double value) {
  const Features features = growth.features(value);
  const auto extend = [&](const auto& number_of) {
    Sizes sizes;
    for (const TensorFigures* each : all) sizes.push_back(std::invoke(number_of, *each));
    return growth.curve(sizes).at(features);
  };
  for (const auto bytes : {&TensorFigures::bytes, &TensorFigures::halo_bytes, &TensorFigures::duplicate_bytes}) {
    tensor.*bytes = extend(bytes);
  }
  for (const auto shape : {&TensorFigures::global_shape, &TensorFigures::local_shape, &TensorFigures::stored_shape}) {
    for (std::size_t i = 0; i < (tensor.*shape).size(); ++i) {
      (tensor.*shape)[i] = extend([&](const TensorFigures& each) {
        return i < (each.*shape).size() ? std::optional((each.*shape)[i]) : std::nullopt;
      });
    }
  }
}

void reshape(TensorFigures& tensor, const Sharded& sharded, const Place& place) {
  const Box box = sharded.box_at(place);
  for (const auto& [shape, extents] : {std::pair(&tensor.global_shape, sharded.global),
                                       {&tensor.local_shape, box.local},
                                       {&tensor.stored_shape, box.stored},
                                       {&tensor.shard_counts, box.place.parts},
                                       {&tensor.shard_index, box.place.index}}) {
    if (shape->size() > 2) std::copy_n(extents.rbegin(), std::min<std::size_t>(3, shape->size() - 2), shape->rbegin());
  }
  for (Shape* shape : {&tensor.global_shape, &tensor.local_shape, &tensor.stored_shape}) {
    for (std::size_t d = 0; d < std::min<std::size_t>(2, shape->size()); ++d)
      (*shape)[d] = std::llround(static_cast<double>((*shape)[d]) * sharded.gains[d]);
  }
  const auto bytes_of = [&](const Extents& extents) {
    return std::llround(box.cell_bytes * static_cast<double>(product(extents)));
  };
  tensor.bytes = bytes_of(box.stored);
  tensor.halo_bytes = tensor.bytes - bytes_of(box.local);
  if (tensor.duplicate_bytes != 0) tensor.duplicate_bytes = bytes_of(box.local);
}

}  // namespace

void resize_tensors(RankFigures& predicted, std::span<const Rank* const> ranks, const Growth& growth, double value,
                    const Geometry& geometry) {
  const RankFigures& base = ranks.front()->figures;
  for (SpaceFigures& space : predicted.spaces) {
    const SpaceFigures& ours = *std::ranges::find(base.spaces, space.name, &SpaceFigures::name);
    std::map<std::tuple<std::string, std::string, Role>, std::vector<const TensorFigures*>> described;
    for (const Rank* rank : ranks) {
      const SpaceFigures* its = counterpart(base, ours, rank->figures);
      for (const LayerFigures& layer : its == nullptr ? std::span<const LayerFigures>() : its->layers) {
        for (const TensorFigures& each : layer.tensors) described[{layer.name, each.name, each.role}].push_back(&each);
      }
    }
    for (LayerFigures& layer : space.layers) {
      for (TensorFigures& tensor : std::exchange(layer.tensors, {})) {
        if (std::ranges::count(geometry.tensors, TensorName{layer.name, tensor.name}, &Sharded::name) == 0) {
          const std::vector<const TensorFigures*>& all = described[{layer.name, tensor.name, tensor.role}];
          if (all.size() != ranks.size()) continue;
          // Across grids, a local shape may differ though the tag does not change the tensor.
          const auto is_same = [&](const TensorFigures* each) { return each->global_shape == tensor.global_shape; };
          if (geometry.tensors.empty() || !std::ranges::all_of(all, is_same)) resize(tensor, all, growth, value);
        }
        layer.tensors.push_back(std::move(tensor));
      }
    }
  }
}

void reshape_tensors(RankFigures& predicted, const Geometry& geometry, const Place& place) {
  for (SpaceFigures& space : predicted.spaces) {
    std::map<TensorName, TensorFigures*> described;
    for (LayerFigures& layer : space.layers) {
      for (TensorFigures& tensor : layer.tensors) described.try_emplace({layer.name, tensor.name}, &tensor);
    }
    for (const Sharded& sharded : geometry.tensors) {
      if (const auto found = described.find(sharded.name); found != described.end())
        reshape(*found->second, sharded, place);
    }
  }
}

}  // namespace layermem::planning
