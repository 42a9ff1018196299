// The Protocol Buffers wire format: varints, and the fields of a message.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

namespace layermem::protobuf {

class Malformed : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

[[noreturn]] void throw_malformed(const char* cause);

constexpr std::uint64_t encode_zigzag(std::int64_t value) {
  return static_cast<std::uint64_t>(value) << 1U ^ static_cast<std::uint64_t>(value >> 63U);
}

constexpr std::int64_t decode_zigzag(std::uint64_t value) {
  return static_cast<std::int64_t>(value >> 1U ^ (0 - (value & 1U)));
}

/// Returns the number of bytes written, which is at most 10.
inline std::size_t write_varint(char* to, std::uint64_t value) {
  std::size_t size = 0;
  for (; value >= 0x80; value >>= 7U) to[size++] = static_cast<char>(value | 0x80U);
  to[size] = static_cast<char>(value);
  return size + 1;
}

inline std::uint64_t read_long_varint(const char*& at, const char* end) {
  std::uint64_t value = 0;
  const char* next = at;
#pragma GCC unroll 10
  for (unsigned shift = 0; shift < 64; shift += 7) {
    if (next == end) break;
    const std::uint64_t byte = static_cast<unsigned char>(*next++);
    value |= (byte & 0x7fU) << shift;
    if (byte < 0x80) {
      at = next;
      return value;
    }
  }
  throw_malformed("a number that does not end");
}

/// Moves `at` past it. Throws Malformed.
inline std::uint64_t read_varint(const char*& at, const char* end) {
  if (at != end && static_cast<unsigned char>(*at) < 0x80) return static_cast<unsigned char>(*at++);
  return read_long_varint(at, end);
}

enum class Type : std::uint8_t { varint = 0, fixed64 = 1, bytes = 2, fixed32 = 5 };

void append_varint(std::string& bytes, std::uint64_t value);
void add_varint(std::string& message, std::uint32_t tag, std::uint64_t value);
void add_fixed64(std::string& message, std::uint32_t tag, std::uint64_t value);
void add_bytes(std::string& message, std::uint32_t tag, std::string_view value);
/// Makes a field of the bytes from `begin` on. So a nested message is written in place, and never held twice.
void wrap(std::string& message, std::uint32_t tag, std::size_t begin);

/// After each `next`, get or skip the field once. Functions throw Malformed.
class Reader {
 public:
  explicit Reader(std::string_view message) : at_(message.data()), end_(at_ + message.size()) {}

  /// False at the end of the message.
  bool next() {
    if (at_ == end_) return false;
    const std::uint64_t key = read_varint(at_, end_);
    tag_ = static_cast<std::uint32_t>(key >> 3U);
    type_ = static_cast<Type>(key & 7U);
    if (tag_ == 0 || key > UINT32_MAX) throw_malformed("a field without a valid number");
    return true;
  }

  /// Skips the fields that have other numbers.
  bool next(std::uint32_t tag) {
    while (next()) {
      if (tag_ == tag) return true;
      skip();
    }
    return false;
  }

  [[nodiscard]] std::uint32_t tag() const { return tag_; }
  [[nodiscard]] Type type() const { return type_; }
  [[nodiscard]] std::size_t bytes_left() const { return end_ - at_; }

  std::uint64_t get_varint() {
    expect(Type::varint);
    return read_varint(at_, end_);
  }

  std::string_view get_bytes() {
    expect(Type::bytes);
    return take(read_varint(at_, end_));
  }

  std::uint64_t get_fixed64();

  void skip() {
    if (type_ == Type::varint) {
      get_varint();
    } else if (type_ == Type::fixed64 || type_ == Type::fixed32) {
      take(type_ == Type::fixed64 ? 8 : 4);
    } else {
      get_bytes();
    }
  }

 private:
  void expect(Type type) const {
    if (type_ != type) throw_malformed("a field of the wrong type");
  }

  std::string_view take(std::uint64_t size) {
    if (size > bytes_left()) throw_malformed("a field that is cut short");
    at_ += size;
    return {at_ - size, size};
  }

  const char *at_, *end_;
  std::uint32_t tag_ = 0;
  Type type_ = Type::varint;
};

}  // namespace layermem::protobuf
