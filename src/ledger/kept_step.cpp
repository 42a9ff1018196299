#include "ledger/kept_step.hpp"

#include <layermem/report.hpp>

#include <protozero/buffer_string.hpp>
#include <protozero/exception.hpp>
#include <protozero/varint.hpp>

#include <utility>

namespace layermem::ledger {

void ChangePacker::add(std::span<const Change> changes) {
  for (const Change& change : changes) {
    const bool no_change = change.kind == Change::use && change.bytes == 0;
    if (no_change || change.kind >= Change::charge) continue;
    // Blocks are mostly freed soon after they are born, so the difference between two of them is short.
    const bool of_a_block = change.kind == Change::use;
    const std::uint64_t block = of_a_block ? protozero::encode_zigzag64(static_cast<std::int64_t>(
                                                 change.birth() - std::exchange(block_, change.birth())))
                                           : change.operand;
    const std::uint64_t head = change.kind | static_cast<unsigned>(change.role) << 3U | unsigned{change.space} << 7U;
    for (const std::uint64_t value : {head, std::uint64_t{change.subject}, std::uint64_t{change.call}, block,
                                      protozero::encode_zigzag64(change.bytes)}) {
      protozero::add_varint_to_buffer(&bytes_, value);
    }
  }
}

std::vector<Change> unpack(const std::string& packed) try {
  std::vector<Change> changes;
  const char* at = packed.data();
  const char* const end = at + packed.size();
  const auto next = [&] { return protozero::decode_varint(&at, end); };
  Position block = 0;
  while (at != end) {
    Change& change = changes.emplace_back();
    const std::uint64_t head = next();
    change.kind = static_cast<Change::Kind>(head & 7U);
    change.role = static_cast<Role>(head >> 3U & 15U);
    change.space = static_cast<SpaceId>(head >> 7U);
    change.subject = next();
    change.call = static_cast<CallSlot>(next());
    change.operand = next();
    if (change.kind == Change::use) change.operand = block += protozero::decode_zigzag64(change.operand);
    change.bytes = protozero::decode_zigzag64(next());
  }
  return changes;
} catch (const protozero::exception& error) {
  throw Error(error.what());
}

}  // namespace layermem::ledger
