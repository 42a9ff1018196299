#include "profile/sections.hpp"

#include "profile/format.hpp"

#include <algorithm>

namespace layermem::profile {
namespace {

constexpr std::uint32_t hash_field = 15;

/// Sums of a few such figures cannot overflow, nor can ten times that.
constexpr Bytes most_bytes = Bytes{1} << 57U;

/// Whether every signed number in `value` is at most `most_bytes` from zero.
template <class T>
bool is_bounded(const T& value) {
  if constexpr (std::is_same_v<T, Bytes>) {
    return -most_bytes <= value && value <= most_bytes;
  } else if constexpr (wire::Scalar<T> || std::is_same_v<T, std::string> || std::is_same_v<T, Ending> ||
                       std::is_same_v<T, std::map<std::string, Bytes>>) {
    return true;  // times, and an allocator's own figures, are never added up
  } else if constexpr (std::is_same_v<T, ledger::StoredPiece>) {
    return is_bounded(value.piece.bytes);
  } else if constexpr (std::is_same_v<T, TensorFigures>) {
    return is_bounded(std::array{value.bytes, value.halo_bytes, value.duplicate_bytes});
  } else if constexpr (std::is_same_v<T, Failure>) {
    Failure rest = value;
    rest.bytes = 0;  // anything may be asked for
    return value.bytes >= 0 &&
           std::apply([](const auto&... field) { return (is_bounded(field) && ...); }, fields(rest));
  } else if constexpr (wire::is_a<T, std::optional>) {
    return !value || is_bounded(*value);
  } else if constexpr (std::ranges::range<T>) {
    return std::ranges::all_of(value, [](const auto& item) { return is_bounded(item); });
  } else {
    using wire::fields;
    return std::apply([](const auto&... field) { return (is_bounded(field) && ...); }, fields(const_cast<T&>(value)));
  }
}

/// Whether `parts` sum to `whole`, none of them negative. `bytes_of` gives a part's bytes by role.
template <class Parts, class BytesOf>
bool adds_up(const Parts& parts, BytesOf bytes_of, Bytes whole) {
  for (const auto& part : parts) {
    for (const Bytes bytes : std::invoke(bytes_of, part).values) {
      if (bytes < 0 || bytes > whole) return false;
      whole -= bytes;
    }
  }
  return whole == 0;
}

bool adds_up(const SpaceFigures& space) {
  return adds_up(space.layers, &LayerFigures::at_peak, space.peak_bytes) &&
         adds_up(space.layers, &LayerFigures::live, space.live_bytes);
}

}  // namespace

std::string encode_sections(ledger::Checkpoint checkpoint) {
  std::string bytes;
  const auto add = [&](const ledger::Checkpoint& section) {
    const std::size_t begin = bytes.size();
    wire::encode_onto(bytes, section);
    protozero::pbf_writer(bytes).add_fixed64(hash_field, hash(std::string_view(bytes).substr(begin)));
  };
  add({.figures = std::move(checkpoint.figures)});
  add({.steps = std::move(checkpoint.steps)});
  if (checkpoint.progress) add({.progress = std::move(checkpoint.progress)});
  return bytes;
}

std::string_view sound_sections(std::string_view bytes) {
  std::size_t sound = 0;
  try {
    protozero::pbf_reader reader(bytes.data(), bytes.size());
    for (std::size_t end = 0; reader.next(); end = bytes.size() - reader.length()) {
      if (reader.tag() != hash_field || reader.wire_type() != protozero::pbf_wire_type::fixed64) {
        reader.skip();
      } else if (reader.get_fixed64() == hash(bytes.substr(sound, end - sound))) {
        sound = bytes.size() - reader.length();
      } else {
        break;
      }
    }
  } catch (const protozero::exception&) {  // NOLINT(bugprone-empty-catch): the damage begins here
  }
  return bytes.substr(0, sound);
}

ledger::Checkpoint decode_sections(std::string_view bytes) {
  auto checkpoint = wire::decode<ledger::Checkpoint>(bytes);
  const std::vector<SpaceFigures>& spaces = checkpoint.figures.spaces;
  if (!is_bounded(checkpoint)) throw Error("a figure that is too large");
  if (spaces.empty() || spaces.size() > 256 || !std::ranges::all_of(spaces, [](const auto& s) { return adds_up(s); })) {
    throw Error("figures that do not add up");
  }
  return checkpoint;
}

}  // namespace layermem::profile
