#include "ledger/kept_step.hpp"

#include "journal/packing.hpp"

#include <protozero/buffer_string.hpp>
#include <protozero/exception.hpp>

#include <bit>

namespace layermem::ledger {
namespace {

constexpr unsigned kind_bits = 3, most_cache_bits = 15;

/// A change without its kind and birth: its role and space, layer, call, bytes or time, and site or parent and thread.
using PackedFields = std::array<std::uint64_t, 8 - kind_bits>;

bool is_of_call(Change::Kind kind) { return kind == Change::enter || kind == Change::exit; }

/// What packer and unpacker both know of the changes so far.
class PackingContext {
 public:
  explicit PackingContext(unsigned cache_bits) : gains_(std::size_t{1} << cache_bits) {}

  Position birth = 0;  // of the latest block
  Time tick = 0;       // of the latest edge of a call

  /// A block that was gained is lost whole, and anything else is like the last.
  [[nodiscard]] PackedFields expected(Change::Kind kind) const {
    if (kind == Change::exit) return {0, 0, last_[2], 0, 0};
    if (kind == Change::enter) return entered_;
    if (kind != Change::use) return {last_[0] >> 4U << 4U, 0, 0, last_[3], 0};
    const auto& [born, loss] = gains_[birth & (gains_.size() - 1)];
    return born == birth ? loss : last_;
  }

  void learn(const Change& change, const PackedFields& fields) {
    if (change.kind == Change::enter) entered_ = fields;
    if (change.kind == Change::enter) std::tie(last_[1], last_[2]) = std::tie(fields[1], fields[2]);
    if (change.kind == Change::pool) last_[3] = fields[3];
    if (change.kind != Change::use) return;
    last_[3] = fields[3];
    if (change.bytes < 0) return;
    last_ = fields;
    gains_[birth & (gains_.size() - 1)] = {
        birth, {fields[0], fields[1], change.role == Role::workspace ? fields[2] : 0, fields[3] - 1, fields[4]}};
  }

 private:
  PackedFields last_{}, entered_{};
  std::vector<std::pair<Position, PackedFields>> gains_;
};

/// Returns the difference, and moves `last` on.
std::uint64_t step_to(std::uint64_t value, std::uint64_t& last) {
  return protozero::encode_zigzag64(static_cast<std::int64_t>(value - std::exchange(last, value)));
}

}  // namespace

std::string pack(std::span<const Change> changes) {
  const unsigned cache_bits = std::min<unsigned>(std::bit_width(changes.size()), most_cache_bits);
  PackingContext context(cache_bits);
  std::string packed(1, static_cast<char>(cache_bits));
  for (const Change& change : changes) {
    std::array<char, 64> buffer;
    std::size_t size = 1;
    if (change.kind == Change::use)
      size += protozero::add_varint_to_buffer(&buffer[size], step_to(change.birth(), context.birth));
    const PackedFields expected = context.expected(change.kind);
    const PackedFields fields{
        static_cast<unsigned>(change.role) | unsigned{change.space} << 4U, change.subject, change.call,
        is_of_call(change.kind) ? step_to(change.call_time() >> journal::tick_bits, context.tick)
                                : protozero::encode_zigzag64(change.bytes),
        change.kind == Change::enter ? change.parent() | std::uint64_t{change.thread} << 16U : change.detail};
    unsigned head = change.kind;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (fields[i] == expected[i]) continue;
      head |= 1U << (kind_bits + i);
      size += protozero::add_varint_to_buffer(&buffer[size], fields[i]);
    }
    buffer[0] = static_cast<char>(head);
    packed.append(buffer.data(), size);
    context.learn(change, fields);
  }
  return packed;
}

std::vector<Change> unpack(const std::string& packed) try {
  std::vector<Change> changes;
  const char *at = packed.data(), *const end = at + packed.size();
  const auto next = [&] { return protozero::decode_varint(&at, end); };
  PackingContext context(std::min<std::uint64_t>(next(), most_cache_bits));
  for (std::uint64_t room = std::uint64_t{1} << 62U; at != end;) {
    const auto head = static_cast<std::uint8_t>(*at++);
    Change& change = changes.emplace_back();
    change.kind = static_cast<Change::Kind>(head & ((1U << kind_bits) - 1));
    if (change.kind == Change::use) change.operand = context.birth += protozero::decode_zigzag64(next());
    PackedFields fields = context.expected(change.kind);
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if ((head >> (kind_bits + i) & 1U) != 0) fields[i] = next();
    }
    if (change.kind > Change::thinned || (change.kind <= Change::pool && fields[3] > room)) {
      throw Error("a kept step that makes no sense");
    }
    if (change.kind <= Change::pool) room -= fields[3];
    change.role = static_cast<Role>(fields[0] & 15U);
    change.space = static_cast<SpaceId>(fields[0] >> 4U);
    change.subject = fields[1];
    change.call = static_cast<CallSlot>(fields[2]);
    change.bytes = protozero::decode_zigzag64(fields[3]);
    if (is_of_call(change.kind))
      change.bytes = static_cast<Bytes>((context.tick += change.bytes) << journal::tick_bits);
    change.detail = change.kind == Change::enter ? fields[4] & UINT16_MAX : fields[4];
    if (change.kind == Change::enter) change.thread = static_cast<ThreadId>(fields[4] >> 16U);
    context.learn(change, fields);
  }
  return changes;
} catch (const protozero::exception& error) {
  throw Error(error.what());
}

}  // namespace layermem::ledger
