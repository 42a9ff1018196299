#include "model/protobuf.hpp"

#include <bit>
#include <cstring>

namespace layermem::protobuf {
namespace {

static_assert(std::endian::native == std::endian::little, "fixed numbers are copied as they lie in memory");

void append_key(std::string& message, std::uint32_t tag, Type type) {
  append_varint(message, tag << 3U | static_cast<std::uint32_t>(type));
}

}  // namespace

void throw_malformed(const char* cause) { throw Malformed(cause); }

void append_varint(std::string& bytes, std::uint64_t value) {
  for (; value >= 0x80; value >>= 7U) bytes.push_back(static_cast<char>(value | 0x80U));
  bytes.push_back(static_cast<char>(value));
}

void add_varint(std::string& message, std::uint32_t tag, std::uint64_t value) {
  append_key(message, tag, Type::varint);
  append_varint(message, value);
}

void add_fixed64(std::string& message, std::uint32_t tag, std::uint64_t value) {
  append_key(message, tag, Type::fixed64);
  message.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void add_bytes(std::string& message, std::uint32_t tag, std::string_view value) {
  append_key(message, tag, Type::bytes);
  append_varint(message, value.size());
  message.append(value);
}

void wrap(std::string& message, std::uint32_t tag, std::size_t begin) {
  std::string head;
  append_key(head, tag, Type::bytes);
  append_varint(head, message.size() - begin);
  message.insert(begin, head);
}

std::uint64_t Reader::get_fixed64() {
  expect(Type::fixed64);
  std::uint64_t value = 0;
  std::memcpy(&value, take(sizeof value).data(), sizeof value);
  return value;
}

}  // namespace layermem::protobuf
