#include "profile/outline.hpp"

#include "profile/check.hpp"
#include "profile/outcome.hpp"

namespace layermem::profile {
namespace {

using protobuf::Reader;

// Numbers from model/figure_fields.hpp.
constexpr std::uint32_t state_figures = 1, rank_spaces = 12, rank_windows = 17, window_latest = 3;
constexpr std::uint32_t space_layers = 9, space_series = 10, space_marks = 11, space_blocks_at_peak = 17,
                        space_blocks_live = 18;
constexpr std::uint32_t layer_name = 1, layer_max_bytes = 6, layer_phases = 9, layer_tensors = 10;
constexpr std::uint32_t tensor_name = 1, tensor_local_shape = 7, tensor_shard_counts = 13, tensor_shard_index = 14;

/// Decodes the fields of `encoded` into `message`, except those that `take(reader)` consumes and returns true for.
template <class Message, class Take>
void decode_except(std::string_view encoded, Message& message, Take&& take) {
  for (Reader reader(encoded); reader.next();) {
    if (!take(reader)) wire::decode_field(reader, message);
  }
}

bool skip_if(Reader& reader, bool is_unwanted) {
  if (is_unwanted) reader.skip();
  return is_unwanted;
}

std::uint64_t mixed(std::uint64_t hash, std::uint64_t value) {
  const __uint128_t product = static_cast<__uint128_t>(hash ^ value) * 0x9e3779b97f4a7c15U + 1;
  return static_cast<std::uint64_t>(product ^ product >> 64U);
}

void outline_tensor(std::string_view encoded, std::string_view layer, std::vector<std::uint64_t>& splits) {
  std::string_view name;
  std::array<std::string_view, 3> lists;
  for (Reader reader(encoded); reader.next();) {
    const std::uint32_t tag = reader.tag();
    if (tag == tensor_name) {
      name = reader.get_bytes();
    } else if (tag == tensor_shard_counts || tag == tensor_shard_index || tag == tensor_local_shape) {
      lists[tag == tensor_shard_counts ? 0 : tag == tensor_shard_index ? 1 : 2] = reader.get_bytes();
    } else {
      reader.skip();
    }
  }
  if (lists.front().empty()) return;
  const std::uint64_t names = mixed(mixed(0, hash(layer)), hash(name));
  const auto take = [](std::string_view& list) {
    const char *at = list.data(), *const end = at + list.size();
    const std::uint64_t value = protobuf::read_varint(at, end);
    list = {at, end};
    return value;
  };
  for (std::size_t d = 0; std::ranges::none_of(lists, &std::string_view::empty); ++d) {
    const std::uint64_t count = take(lists[0]), index = take(lists[1]), extent = take(lists[2]);
    if (protobuf::decode_zigzag(count) <= 1) continue;
    if (d >= splits.size()) splits.resize(d + 1);
    splits[d] = mixed(mixed(mixed(splits[d], names + d), index), extent);
  }
}

[[gnu::flatten]] void outline_layer(std::string_view encoded, SpaceOutline& space) {
  LayerOutline layer{{}, encoded};
  bool did_anything = false;
  for (Reader reader(encoded); reader.next();) {
    const std::uint32_t tag = reader.tag();
    did_anything |= tag == layer_max_bytes || tag == layer_phases || tag == layer_tensors;
    if (tag == layer_name) {
      layer.name = reader.get_bytes();
    } else if (tag == layer_max_bytes) {
      wire::get(reader, layer.max_bytes);
    } else if (tag == layer_tensors) {
      outline_tensor(reader.get_bytes(), layer.name, space.splits);
    } else {
      reader.skip();
    }
  }
  if (layer.max_bytes < 0) throw Error("a negative figure");
  if (did_anything) space.layers.push_back(layer);
}

void outline_rank(std::string_view encoded, RankFigures& figures, std::vector<SpaceOutline>& spaces) {
  decode_except(encoded, figures, [&](Reader& rank) {
    if (rank.tag() == rank_windows) {
      decode_except(rank.get_bytes(), figures.windows.emplace_back(),
                    [](Reader& window) { return skip_if(window, window.tag() >= window_latest); });
      return true;
    }
    if (rank.tag() != rank_spaces) return false;
    if (spaces.size() == figures.spaces.size()) spaces.emplace_back();
    SpaceOutline& outlined = spaces[figures.spaces.size()];
    outlined.layers.clear();
    outlined.splits.clear();
    decode_except(rank.get_bytes(), figures.spaces.emplace_back(), [&](Reader& space) {
      const std::uint32_t tag = space.tag();
      if (tag != space_layers) {
        return skip_if(space, tag == space_series || tag == space_marks || tag == space_blocks_at_peak ||
                                  tag == space_blocks_live);
      }
      outline_layer(space.get_bytes(), outlined);
      return true;
    });
    return true;
  });
}

}  // namespace

LayerFigures LayerOutline::decoded() const {
  auto layer = wire::decode<LayerFigures>(encoded);
  check(layer);
  return layer;
}

bool Outline::read(const std::filesystem::path& path) try {
  const std::optional<Header> header = read_settled(path, bytes_);
  Reader state(bytes_);
  if (!header || !state.next(state_figures)) return false;
  figures = {};
  outline_rank(state.get_bytes(), figures, spaces);
  check_in_part(figures);
  figures.rank = header->identity.rank;
  figures.world_size = header->identity.world_size;
  if (figures.state != State::finished || figures.ending || !figures.failures.empty()) return false;
  decide(figures);
  return true;
} catch (const Error&) {
  return false;
} catch (const protobuf::Malformed&) {
  return false;
}

}  // namespace layermem::profile
