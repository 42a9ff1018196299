#include "profile/sections.hpp"

#include "profile/check.hpp"
#include "profile/format.hpp"

namespace layermem::profile {
namespace {

constexpr std::uint32_t hash_field = 15;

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
  check(checkpoint);
  return checkpoint;
}

}  // namespace layermem::profile
