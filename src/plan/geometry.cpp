#include "plan/geometry.hpp"

#include "plan/tags.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace layermem::planning {
namespace {

constexpr std::int64_t most_extent = 1 << 20;  // so that no product of three overflows

/// Shapes are N, C, and then up to three of these.
Extents volume_of(const Shape& shape, std::int64_t absent = 1) {
  Extents extents{absent, absent, absent};
  if (shape.size() > 2) std::copy_backward(shape.begin() + 2, shape.end(), extents.end());
  return extents;
}

bool has_volume(const TensorFigures& tensor) {
  const std::size_t size = tensor.global_shape.size();
  const auto is_sound = [&](const Shape& shape) {
    return shape.size() == size &&
           std::ranges::all_of(volume_of(shape), [](auto n) { return 0 < n && n <= most_extent; });
  };
  return 3 <= size && size <= 5 && is_sound(tensor.global_shape) && is_sound(tensor.local_shape) &&
         is_sound(tensor.stored_shape);
}

/// What the ranks together say of one tensor.
struct Described {
  TensorFigures first;
  Extents sums{};                                                       // of the local extents
  std::vector<std::pair<std::size_t, std::optional<Extents>>> ranks{};  // with the shard's index, if it was given

  [[nodiscard]] bool has_counts() const { return first.shard_counts.size() == first.global_shape.size(); }

  /// Every shard is on the same number of ranks, so the mean local extent is the global one over the parts.
  [[nodiscard]] Extents parts() const {
    Extents parts = volume_of(has_counts() ? first.shard_counts : first.global_shape);
    for (std::size_t d = 0; d < 3; ++d) {
      if (!has_counts()) parts[d] = (parts[d] * std::ssize(ranks) + sums[d] / 2) / sums[d];
      parts[d] = std::clamp<std::int64_t>(parts[d], 1, most_extent);
    }
    return parts;
  }

  /// A rank that gives its shard's place need not know the global shape.
  [[nodiscard]] Shape global() const {
    Shape shape = first.global_shape;
    for (std::size_t d = 5 - shape.size(); has_counts() && d < 3; ++d) {
      shape[shape.size() + d - 3] = std::min(most_extent, sums[d] * parts()[d] / std::ssize(ranks));
    }
    return shape;
  }
};

struct SeenHalo {
  std::optional<std::int64_t> unsplit, first, inner, last;

  void see(const Box& box, std::size_t d) {
    const std::int64_t parts = box.place.parts[d], index = box.place.index[d];
    auto& width = parts == 1 ? unsplit : index == 0 ? first : index == parts - 1 ? last : inner;
    width = std::max(width.value_or(0), box.stored[d] - box.local[d]);
  }

  [[nodiscard]] Halo or_else(const SeenHalo& any) const {
    const SeenHalo& split = first ? *this : any;
    Halo halo{unsplit.value_or(any.unsplit.value_or(0)), split.first.value_or(0), 0, split.last.value_or(0)};
    // Edges with the same even halo are padded on both sides. Others have only their neighbour's side.
    const bool is_padded = halo.first == halo.last && halo.first % 2 == 0;
    const std::optional<std::int64_t> seen = split.inner || split.first != any.first ? split.inner : any.inner;
    halo.inner = seen.value_or(is_padded ? halo.first : halo.first + halo.last);
    halo.may_be_twice = !seen && is_padded && halo.first > halo.unsplit;
    return halo;
  }
};

void learn_halos(Sharded& tensor, std::span<const RunShards> runs, Geometry& geometry) {
  std::array<SeenHalo, 3> seen;
  SeenHalo any;
  for (const RunShards& run : runs) {
    for (const auto& boxes : run.boxes) {
      const auto found = boxes.find(tensor.name);
      if (found == boxes.end() || found->second.place.parts != tensor.parts_on(run.parts)) continue;
      for (std::size_t d = 3 - std::min<std::size_t>(3, run.globals.at(tensor.name).size() - 2); d < 3; ++d) {
        seen[d].see(found->second, d);
        any.see(found->second, d);
        geometry.was_split[d] |= run.parts[d] > 1;
        geometry.had_inner_rank |= run.parts[d] > 2;
        geometry.was_uneven |= tensor.global[d] % found->second.place.parts[d] != 0;
      }
    }
  }
  const std::size_t dimensions = runs.front().globals.at(tensor.name).size() - 2;
  for (std::size_t d = 3 - dimensions; d < 3; ++d) tensor.halos[d] = seen[d].or_else(any);
  geometry.dimensions = std::max(geometry.dimensions, dimensions);
}

/// A coarser tensor follows the grid only in the dimensions where it was seen to.
std::optional<Extents> most_parts_of(Extents parts, const Extents& grid) {
  if (parts == grid) return std::nullopt;
  for (std::size_t d = 0; d < 3; ++d) {
    if (parts[d] == grid[d] && parts[d] > 1) parts[d] = most_extent;
  }
  return parts;
}

Shapes shapes_in(std::span<const RunShards> runs, const TensorName& name) {
  Shapes shapes;
  for (const RunShards& run : runs) {
    if (run.globals.contains(name)) shapes.emplace(run.value, run.globals.at(name));
  }
  return shapes;
}

bool follows_tag(const Shapes& shapes) {
  const auto& [value, shape] = *shapes.begin();
  return shape != shapes.rbegin()->second && shape_at(shapes, value);
}

/// Of N, C, D, H and W.
using Gains = std::array<double, 5>;

Gains gains_of(const Shapes& shapes, double from, double to) {
  const Shape &before = shapes.at(from), after = shape_at(shapes, to).value_or(before);
  Gains gains{1, 1, 1, 1, 1};
  for (std::size_t d = 0; d < before.size(); ++d) {
    if (before[d] > 0)
      gains[d < 2 ? d : d + 5 - before.size()] = static_cast<double>(after[d]) / static_cast<double>(before[d]);
  }
  return gains;
}

void require_like_shapes(const Sharded& tensor, std::span<const RunShards> runs, const std::string& tag) {
  const std::string name = tensor.name.first + " " + tensor.name.second;
  std::map<double, const Run*> firsts;
  for (const RunShards& run : runs) {
    const auto theirs = run.globals.find(tensor.name);
    if (theirs == run.globals.end()) continue;
    const Run& first = *firsts.emplace(run.value, run.run).first->second;
    if (theirs->second == tensor.shapes.at(run.value)) continue;
    throw Error(absl::StrFormat("%s and %s differ in more than the grid: the global shapes of %s are %s and %s. %s",
                                first.name, run.run->name, name, absl::StrJoin(tensor.shapes.at(run.value), "x"),
                                absl::StrJoin(theirs->second, "x"),
                                tag.empty() ? "If a tag says why, add --set TAG=VALUE" : "Both have the same " + tag));
  }
  if (shape_at(tensor.shapes, runs.front().value)) return;
  const auto seen = [&](std::string* text, const auto& each) {
    absl::StrAppendFormat(text, "%s at %s", absl::StrJoin(each.second, "x"), text_of(each.first));
  };
  throw Error(
      absl::StrFormat("the global shape of %s does not follow %s: it is %s. Use a tag with which each extent stays or "
                      "rises along a line",
                      name, tag, absl::StrJoin(tensor.shapes, ", ", seen)));
}

void find_largest(Geometry& geometry, std::span<const RunShards> runs) {
  const auto largest = std::ranges::max_element(
      geometry.tensors, {}, [](const Sharded& each) { return std::pair(each.is_split(), each.bytes()); });
  geometry.largest = largest - geometry.tensors.begin();
  for (const RunShards& run : runs) {
    for (const auto& boxes : run.boxes) {
      if (!boxes.contains(largest->name)) continue;
      const Box& box = boxes.at(largest->name);
      geometry.most_shard_bytes =
          std::max(geometry.most_shard_bytes, box.cell_bytes * static_cast<double>(product(box.local)));
    }
  }
}

}  // namespace

std::string grid_name(const Extents& parts) { return absl::StrJoin(parts, "x"); }

Place Place::of_rank(const Extents& parts, int rank) {
  return {parts, {rank / parts[2] / parts[1] % parts[0], rank / parts[2] % parts[1], rank % parts[2]}};
}

RunShards shards_of(const Run& run) {
  RunShards shards{&run};
  std::map<TensorName, Described> described;
  for (int rank = 0; rank < run.world_size; ++rank) {
    const RankFigures figures = read_rank(run, rank).figures;
    std::map<TensorName, Box>& boxes = shards.boxes.emplace_back();
    Bytes& need = shards.needs.emplace_back();
    for (const SpaceFigures& space : figures.spaces) {
      const auto [cached, untracked] = overhead_of(space);
      if (space.peak_at) need += space.peak_bytes + cached.value_or(0) + untracked.value_or(0);
      for (const LayerFigures& layer : space.layers) {
        for (const TensorFigures& tensor : layer.tensors) {
          const TensorName name{layer.name, tensor.name};
          if (!has_volume(tensor) || boxes.contains(name)) continue;
          if (rank == 0 && tensor.role != Role::weight) shards.in_order.push_back(name);
          Box& box = boxes[name] = {{}, volume_of(tensor.local_shape), volume_of(tensor.stored_shape)};
          box.cell_bytes = static_cast<double>(tensor.bytes) / static_cast<double>(product(box.stored));
          Described& all = described.try_emplace(name, Described{tensor}).first->second;
          for (std::size_t d = 0; d < 3; ++d) all.sums[d] += box.local[d];
          const bool has_index = tensor.shard_index.size() == tensor.global_shape.size();
          all.ranks.emplace_back(rank, has_index ? std::optional(volume_of(tensor.shard_index, 0)) : std::nullopt);
        }
      }
    }
  }
  for (const auto& [name, all] : described) {
    const Extents parts = all.parts();
    if (product(parts) > run.world_size) continue;
    if (product(parts) > product(shards.parts)) shards.parts = parts;
    shards.globals[name] = all.global();
    for (const auto& [rank, index] : all.ranks) {
      shards.boxes[rank][name].place = {parts, index.value_or(Place::of_rank(parts, static_cast<int>(rank)).index)};
    }
  }
  for (auto& boxes : shards.boxes)
    std::erase_if(boxes, [&](const auto& box) { return !shards.globals.contains(box.first); });
  return shards;
}

Extents Sharded::parts_on(Extents grid) const {
  for (std::size_t d = 0; most_parts && d < 3; ++d) grid[d] = std::min(grid[d], (*most_parts)[d]);
  return grid;
}

bool Sharded::may_have_wider_halo_on(const Extents& grid) const {
  return !std::ranges::equal(halos, parts_on(grid),
                             [](const Halo& halo, std::int64_t parts) { return parts < 3 || !halo.may_be_twice; });
}

Box Sharded::box_at(const Place& place) const {
  Box box{{parts_on(place.parts)}, {}, {}, cell_bytes};
  for (std::size_t d = 0; d < 3; ++d) {
    const std::int64_t parts = box.place.parts[d], index = box.place.index[d] = place.index[d] * parts / place.parts[d];
    const Halo& halo = halos[d];
    box.local[d] = global[d] / parts + (index < global[d] % parts ? 1 : 0);
    box.stored[d] = box.local[d] + (parts == 1           ? halo.unsplit
                                    : index == 0         ? halo.first
                                    : index == parts - 1 ? halo.last
                                                         : halo.inner);
  }
  return box;
}

std::string Geometry::too_fine(const Extents& grid) const {
  for (const Sharded& tensor : tensors) {
    const Extents parts = tensor.parts_on(grid);
    for (std::size_t d = 0; d < 3; ++d) {
      const std::int64_t halo = (tensor.halos[d].inner + 1) / 2, least = tensor.global[d] / parts[d];
      if (parts[d] == 1 || least >= std::max<std::int64_t>(1, halo)) continue;
      return absl::StrFormat(
          "the grid %s is too fine for the layer %s: its tensor '%s' has an extent of %d in %c, so %s", grid_name(grid),
          tensor.name.first, tensor.name.second, tensor.global[d], "DHW"[d],
          least == 0 ? "some shards would be empty" : "some shards would be thinner than their halo");
    }
  }
  return {};
}

Geometry Geometry::at(double other) const {
  Geometry scaled = *this;
  scaled.value = other;
  // A tensor that was described at one value only, such as a halo's copy near the border, grows as the one before it.
  const auto first = std::ranges::find_if(tensors, &Sharded::has_two_values);
  if (first == tensors.end()) return scaled;
  Gains gains = gains_of(first->shapes, value, other);
  for (Sharded& tensor : scaled.tensors) {
    if (tensor.has_two_values()) gains = gains_of(tensor.shapes, value, other);
    tensor.gains = {gains[0], gains[1]};
    tensor.cell_bytes *= gains[0] * gains[1];
    bool is_sound = gains[0] * gains[1] > 0;
    for (std::size_t d = 5 - tensor.shapes.at(value).size(); d < 3; ++d) {
      const double extent = std::round(static_cast<double>(tensor.global[d]) * gains[2 + d]);
      is_sound = is_sound && 1 <= extent && extent <= most_extent;
      if (is_sound) tensor.global[d] = std::llround(extent);
    }
    if (!is_sound) {
      throw Error(absl::StrFormat("--set: at %s, the tensor '%s' of the layer %s would be %s", text_of(other),
                                  tensor.name.second, tensor.name.first,
                                  other < value ? "empty" : "over 1,048,576 wide"));
    }
  }
  return scaled;
}

Geometry geometry_of(std::span<const RunShards> runs, const std::string& tag) {
  const RunShards& first = runs.front();
  Geometry geometry;
  geometry.values = {geometry.value = first.value};
  for (const RunShards& run : runs) {
    if (std::ranges::count(geometry.grid_sizes, product(run.parts)) == 0)
      geometry.grid_sizes.push_back(product(run.parts));
    if (std::ranges::count(geometry.values, run.value) == 0) geometry.values.push_back(run.value);
  }
  for (const TensorName& name : first.in_order) {
    const auto box = first.boxes.front().find(name);
    if (box == first.boxes.front().end()) continue;
    const Extents& parts = box->second.place.parts;
    if (!std::ranges::equal(parts, first.parts, std::less_equal())) continue;
    Sharded tensor{name, volume_of(first.globals.at(name)), box->second.cell_bytes,
                   product(parts) == 1 ? parts : most_parts_of(parts, first.parts)};
    tensor.shapes = shapes_in(runs, name);
    if (tensor.is_split()) require_like_shapes(tensor, runs, tag);
    if (!tensor.is_split() && !follows_tag(tensor.shapes)) continue;
    learn_halos(tensor, runs, geometry);
    geometry.tensors.push_back(std::move(tensor));
  }
  if (std::ranges::none_of(geometry.tensors, &Sharded::is_split)) {
    throw Error(first.run->name +
                " describes no shard that is split in D, H or W, so it has no grid; see layermem_describe. To vary "
                "a tag instead, use --set or --vary");
  }
  if (geometry.values.size() > 1 && std::ranges::none_of(geometry.tensors, &Sharded::has_two_values)) {
    throw Error(absl::StrFormat(
        "the shards of %s are described at no other %s; record another value on a grid of several ranks",
        first.run->name, tag));
  }
  find_largest(geometry, runs);
  return geometry;
}

}  // namespace layermem::planning
