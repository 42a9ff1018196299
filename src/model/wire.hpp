// Encodes structs in the Protocol Buffers wire format.
//
// A struct takes part through `fields(T&, f)`, which calls `f` with the number of each member and the member. The
// numbers are part of the file format: one is never changed or used again. Zeros are not written, so every member's
// default must be zero or empty.
#pragma once

#include "model/protobuf.hpp"

#include <layermem/report.hpp>

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

namespace layermem::wire {

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_enum_v<T>;

/// A double, or a struct without padding, whose vectors are written as they lie in memory.
template <class T>
concept Raw =
    std::is_same_v<T, double> || (requires { typename T::RawOnWire; } && std::has_unique_object_representations_v<T>);

template <class T, template <class...> class Template>
inline constexpr bool is_a = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool is_a<Template<Arguments...>, Template> = true;

template <class A, class B>
void fields(std::pair<A, B>& pair, auto&& f) {
  f(1, pair.first), f(2, pair.second);
}

template <class Key, class Value, std::size_t Size>
void fields(EnumArray<Key, Value, Size>& array, auto&& f) {
  for (std::uint32_t i = 0; i < Size; ++i) f(i + 1, array.values[i]);
}

template <class T>
void encode_onto(std::string& bytes, const T& message);
template <class T>
void decode_into(protobuf::Reader reader, T& message);

template <Scalar T>
std::uint64_t to_varint(T value) {
  if constexpr (std::is_signed_v<T>) return protobuf::encode_zigzag(value);
  return static_cast<std::uint64_t>(value);
}

template <Scalar T>
T from_varint(std::uint64_t value) {
  if constexpr (std::is_signed_v<T>) return static_cast<T>(protobuf::decode_zigzag(value));
  if constexpr (std::is_enum_v<T>) {
    if (!is_known(static_cast<T>(value))) throw Error("an unknown role, phase, state or kind");
  }
  return static_cast<T>(value);
}

/// `needed`: write it even if it is zero, because its presence means something.
template <class T>
[[gnu::noinline]] void put(std::string& bytes, std::uint32_t tag, const T& value, bool needed) {
  if constexpr (Scalar<T>) {
    if (needed || value != T{}) protobuf::add_varint(bytes, tag, to_varint(value));
  } else if constexpr (std::is_same_v<T, double>) {
    if (needed || value != 0) protobuf::add_fixed64(bytes, tag, std::bit_cast<std::uint64_t>(value));
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (needed || !value.empty()) protobuf::add_bytes(bytes, tag, value);
  } else if constexpr (is_a<T, std::optional>) {
    if (value) put(bytes, tag, *value, true);
  } else if constexpr (is_a<T, std::map>) {
    for (const auto& entry : value) put(bytes, tag, entry, true);
  } else if constexpr (is_a<T, std::vector>) {
    using Item = typename T::value_type;
    if (value.empty()) return;
    if constexpr (Raw<Item>) {
      protobuf::add_bytes(bytes, tag, {reinterpret_cast<const char*>(value.data()), value.size() * sizeof(Item)});
    } else if constexpr (Scalar<Item>) {
      const std::size_t begin = bytes.size();
      for (const Item item : value) protobuf::append_varint(bytes, to_varint(item));
      protobuf::wrap(bytes, tag, begin);
    } else {
      for (const Item& item : value) put(bytes, tag, item, true);
    }
  } else {
    const std::size_t begin = bytes.size();
    encode_onto(bytes, value);
    if (needed || bytes.size() != begin) protobuf::wrap(bytes, tag, begin);
  }
}

template <class T>
void get(protobuf::Reader& reader, T& value) {
  if constexpr (Scalar<T>) {
    value = from_varint<T>(reader.get_varint());
  } else if constexpr (std::is_same_v<T, double>) {
    value = std::bit_cast<double>(reader.get_fixed64());
  } else if constexpr (std::is_same_v<T, std::string>) {
    value = reader.get_bytes();
  } else if constexpr (is_a<T, std::optional>) {
    get(reader, value.emplace());
  } else if constexpr (is_a<T, std::map>) {
    std::pair<typename T::key_type, typename T::mapped_type> entry;
    get(reader, entry);
    value.insert(std::move(entry));
  } else if constexpr (is_a<T, std::vector>) {
    using Item = typename T::value_type;
    if constexpr (Raw<Item>) {
      const std::string_view bytes = reader.get_bytes();
      value.resize(bytes.size() / sizeof(Item));
      std::copy_n(bytes.begin(), value.size() * sizeof(Item), reinterpret_cast<char*>(value.data()));
    } else if constexpr (Scalar<Item>) {
      const std::string_view bytes = reader.get_bytes();
      const char* end = bytes.data() + bytes.size();
      value.reserve(std::min<std::size_t>(bytes.size(), LAYERMEM_MAX_DIMENSIONS));
      for (const char* at = bytes.data(); at != end;) {
        value.push_back(from_varint<Item>(protobuf::read_varint(at, end)));
      }
    } else {
      get(reader, value.emplace_back());
    }
  } else {
    decode_into(protobuf::Reader(reader.get_bytes()), value);
  }
}

template <class T>
void encode_onto(std::string& bytes, const T& message) {
  // One list of fields serves reading and writing; nothing is changed here.
  fields(const_cast<T&>(message), [&](std::uint32_t tag, const auto& field) { put(bytes, tag, field, false); });
}

template <class T>
std::string encode(const T& message) {
  std::string bytes;
  encode_onto(bytes, message);
  return bytes;
}

/// The one that `reader` is at.
template <class T>
void decode_field(protobuf::Reader& reader, T& message) {
  const std::uint32_t wanted = reader.tag();
  bool known = false;
  fields(message, [&](std::uint32_t tag, auto& field) {
    if (tag != wanted) return;
    known = true;
    get(reader, field);
  });
  if (!known) reader.skip();
}

template <class T>
void decode_into(protobuf::Reader reader, T& message) {
  while (reader.next()) decode_field(reader, message);
}

/// Throws Error if `bytes` is malformed.
template <class T>
T decode(std::string_view bytes) {
  T message{};
  try {
    decode_into(protobuf::Reader(bytes), message);
  } catch (const protobuf::Malformed& error) {
    throw Error(error.what());
  }
  return message;
}

}  // namespace layermem::wire
