#include "profile/sections.hpp"

#include "profile/check.hpp"
#include "profile/format.hpp"

namespace layermem::profile {
namespace {

constexpr std::uint32_t figures_field = 1, hash_field = 15;

constexpr std::uint64_t events_at_once = 2048;

void add_section(std::string& bytes, const ledger::SavedState& section) {
  const std::size_t begin = bytes.size();
  wire::encode_onto(bytes, section);
  protobuf::add_fixed64(bytes, hash_field, hash(std::string_view(bytes).substr(begin)));
}

}  // namespace

std::string encode_sections(ledger::SavedState state) {
  std::string bytes;
  add_section(bytes, {.figures = std::move(state.figures)});
  add_section(bytes, {.steps = std::move(state.steps)});
  if (state.progress) add_section(bytes, {.progress = std::move(state.progress)});
  return bytes;
}

void emit_parts(ledger::BlockTable& blocks, const Emit& emit) {
  std::string bytes;
  ledger::SavedState section;
  blocks.store_parts([&](const ledger::StoredParts& some) {
    section.parts.assign(1, some);
    bytes.clear();
    add_section(bytes, section);
    emit(bytes);
  });
}

std::uint64_t bytes_of_parts(const ledger::BlockTable& blocks) {
  constexpr std::uint64_t frame = 32, tables = 2 * 256;
  const std::uint64_t count = blocks.part_count();
  return count * sizeof(ledger::StoredPart) + (std::min(count, tables) + count / ledger::StoredParts::most) * frame;
}

void emit_turn(journal::Events turn, const Emit& emit) {
  std::string bytes;
  ledger::SavedState section{.turns = {{}}};
  ledger::StoredEvents& some = section.turns.front();
  while (turn.begin < turn.end) {
    some.events.resize(std::min(events_at_once, turn.end - turn.begin));
    for (journal::Event& event : some.events) event = turn[turn.begin++];
    some.ends_turn = turn.begin == turn.end;
    bytes.clear();
    add_section(bytes, section);
    emit(bytes);
  }
}

std::string_view sound_sections(std::string_view bytes) {
  std::size_t sound = 0;
  try {
    protobuf::Reader reader(bytes);
    for (std::size_t end = 0; reader.next(); end = bytes.size() - reader.bytes_left()) {
      if (reader.tag() == figures_field && sound != 0) break;  // the next saved state
      if (reader.tag() != hash_field || reader.type() != protobuf::Type::fixed64) {
        reader.skip();
      } else if (reader.get_fixed64() == hash(bytes.substr(sound, end - sound))) {
        sound = bytes.size() - reader.bytes_left();
      } else {
        break;
      }
    }
  } catch (const protobuf::Malformed&) {  // NOLINT(bugprone-empty-catch): the damage begins here
  }
  return bytes.substr(0, sound);
}

ledger::SavedState decode_sections(std::string_view bytes) {
  auto state = wire::decode<ledger::SavedState>(bytes);
  check(state);
  return state;
}

}  // namespace layermem::profile
