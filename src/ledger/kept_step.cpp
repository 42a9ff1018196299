#include "ledger/kept_step.hpp"

#include "journal/packing.hpp"
#include "model/protobuf.hpp"

#include <bit>

namespace layermem::ledger {
namespace {

constexpr unsigned kind_bits = 3, most_cache_bits = 16;

/// A change without its kind and birth: its role and space, layer, call, bytes or time, and site or parent and thread.
/// For bytes, a link has the distance of its block's birth from the latest. A pooled block has that distance for a
/// layer, and the distance of its address from the last for a site. A segment is packed as `thinned`, with a role of 1.
using PackedFields = std::array<std::uint64_t, 8 - kind_bits>;

bool is_of_call(Change::Kind kind) { return kind == Change::enter || kind == Change::exit; }

[[gnu::always_inline]] inline PackedFields fields_of_amount(const Change& change) {
  return {static_cast<unsigned>(change.role) | unsigned{change.space} << 4U, change.subject, change.call,
          protobuf::encode_zigzag(change.bytes), change.detail};
}

/// What packer and unpacker both know of the changes so far.
class PackingContext {
 public:
  explicit PackingContext(unsigned cache_bits) : gains_(std::size_t{1} << cache_bits), mask_(gains_.size() - 1) {}

  Position birth = 0;         // of the latest block
  std::uint64_t address = 0;  // of the latest pooled block
  Time tick = 0;              // of the latest edge of a call

  /// A block that was gained is lost whole, and anything else is like the last.
  [[nodiscard, gnu::always_inline]] PackedFields expected(Change::Kind kind, const Change* changes) const {
    if (kind == Change::use) {
      const std::uint32_t end = gains_[birth & mask_];
      if (end == 0 || changes[end - 1].birth() != birth) return last_;
      PackedFields loss = fields_of_amount(changes[end - 1]);
      if (changes[end - 1].role != Role::workspace) loss[2] = no_call;
      --loss[3];
      return loss;
    }
    if (kind == Change::exit) return {0, 0, last_[2], 0, 0};
    if (kind == Change::link) return {static_cast<unsigned>(journal::Link::node), 0, last_[2], 0, 0};
    return kind == Change::enter ? entered_ : PackedFields{last_[0] >> 4U << 4U, 0, 0, last_[3], 0};
  }

  /// `end` is 1 above the change's place.
  [[gnu::always_inline]] void learn(const Change& change, std::size_t end, const PackedFields& fields) {
    if (change.kind == Change::use && change.bytes > 0) {
      last_ = fields;
      gains_[birth & mask_] = end;
    } else if (change.kind == Change::use || change.kind == Change::pool) {
      last_[3] = fields[3];
    } else if (change.kind == Change::enter) {
      entered_ = fields;
      last_[1] = fields[1];
      last_[2] = fields[2];
    }
  }

 private:
  PackedFields last_{}, entered_{};
  std::vector<std::uint32_t> gains_;  // by the low bits of their births
  std::size_t mask_;
};

/// Returns the difference, and moves `last` on.
std::uint64_t step_to(std::uint64_t value, std::uint64_t& last) {
  return protobuf::encode_zigzag(static_cast<std::int64_t>(value - std::exchange(last, value)));
}

/// 0 is for no block.
std::uint64_t distance_to(Position birth, const PackingContext& context) {
  return birth == 0 ? 0 : 1 + protobuf::encode_zigzag(static_cast<std::int64_t>(birth - context.birth));
}

Position birth_at(std::uint64_t distance, const PackingContext& context) {
  return distance == 0 ? 0 : context.birth + protobuf::decode_zigzag(distance - 1);
}

PackedFields fields_of_segment(const Change& change) {
  const auto [stream, pool, flags] = change.segment_use();
  return {1U | unsigned{change.space} << 4U, flags | std::uint64_t{stream} << 8U, pool,
          protobuf::encode_zigzag(change.bytes), change.begin()};
}

Change segment_of(const PackedFields& fields) {
  return Change::of_segment(static_cast<SpaceId>(fields[0] >> 4U), fields[4], protobuf::decode_zigzag(fields[3]),
                            {static_cast<std::uint32_t>(fields[1] >> 8U), static_cast<std::uint32_t>(fields[2]),
                             static_cast<std::uint8_t>(fields[1])});
}

}  // namespace

[[gnu::flatten]] std::string pack(std::span<const Change> changes) {
  const unsigned cache_bits = std::min<unsigned>(std::bit_width(changes.size()), most_cache_bits);
  PackingContext context(cache_bits);
  std::string packed(1, static_cast<char>(cache_bits));
  std::array<char, 4096> buffer;
  char* at = buffer.data();
  for (std::size_t end = 0; const Change& change : changes) {
    char* const first = at++;
    if (change.kind == Change::use) at += protobuf::write_varint(at, step_to(change.birth(), context.birth));
    const PackedFields expected = context.expected(change.kind, changes.data());
    PackedFields fields = fields_of_amount(change);
    if (is_of_call(change.kind)) {
      fields[3] = step_to(change.call_time() >> journal::tick_bits, context.tick);
      fields[4] |= std::uint64_t{change.thread} << 16U;
    } else if (change.kind == Change::link && change.birth() != 0) {
      fields[3] = distance_to(change.birth(), context);
    } else if (change.kind == Change::pool) {
      fields[1] = distance_to(change.birth(), context);
      fields[4] = change.birth() == 0 ? 0 : step_to(change.address(), context.address);
    } else if (change.kind == Change::segment) {
      fields = fields_of_segment(change);
    }
    unsigned head = change.kind == Change::segment ? Change::thinned : change.kind;
#pragma GCC unroll 5
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (fields[i] == expected[i]) continue;
      head |= 1U << (kind_bits + i);
      at += protobuf::write_varint(at, fields[i]);
    }
    *first = static_cast<char>(head);
    context.learn(change, ++end, fields);
    if (at > &buffer[buffer.size() - 64])
      packed.append(buffer.data(), std::exchange(at, buffer.data()) - buffer.data());
  }
  return packed.append(buffer.data(), at - buffer.data());
}

std::vector<Change> unpack(const std::string& packed) try {
  std::vector<Change> changes;
  const char *at = packed.data(), *const end = at + packed.size();
  const auto next = [&] { return protobuf::read_varint(at, end); };
  PackingContext context(std::min<std::uint64_t>(next(), most_cache_bits));
  for (std::uint64_t room = std::uint64_t{1} << 62U; at != end;) {
    const auto head = static_cast<std::uint8_t>(*at++);
    Change& change = changes.emplace_back();
    change.kind = static_cast<Change::Kind>(head & ((1U << kind_bits) - 1));
    if (change.kind == Change::use) change.operand = context.birth += protobuf::decode_zigzag(next());
    PackedFields fields = context.expected(change.kind, changes.data());
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if ((head >> (kind_bits + i) & 1U) != 0) fields[i] = next();
    }
    if (change.kind <= Change::pool && fields[3] > room) throw Error("a kept step that makes no sense");
    if (change.kind <= Change::pool) room -= fields[3];
    change.role = static_cast<Role>(fields[0] & 15U);
    change.space = static_cast<SpaceId>(fields[0] >> 4U);
    change.subject = fields[1];
    change.call = static_cast<CallSlot>(fields[2]);
    change.bytes = protobuf::decode_zigzag(fields[3]);
    if (is_of_call(change.kind))
      change.bytes = static_cast<Bytes>((context.tick += change.bytes) << journal::tick_bits);
    if (change.kind == Change::link && std::exchange(change.bytes, 0) != 0)
      change.operand = birth_at(fields[3], context);
    change.detail = change.kind == Change::enter ? fields[4] & UINT16_MAX : fields[4];
    if (change.kind == Change::enter) change.thread = static_cast<ThreadId>(fields[4] >> 16U);
    if (change.kind == Change::pool && fields[1] != 0) {
      context.address += protobuf::decode_zigzag(fields[4]);
      change = Change::of_pooled(change.space, birth_at(fields[1], context), context.address, change.bytes);
    }
    if (change.kind == Change::thinned && (fields[0] & 15U) != 0) {
      if (fields[3] > std::uint64_t{1} << 50U) throw Error("a kept step that makes no sense");
      change = segment_of(fields);
    }
    context.learn(change, changes.size(), fields);
  }
  return changes;
} catch (const protobuf::Malformed& error) {
  throw Error(error.what());
}

}  // namespace layermem::ledger
