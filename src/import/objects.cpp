#include "import/objects.hpp"

#include "profile/format.hpp"
#include "support/sizes.hpp"

#include <layermem/report.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

namespace layermem::importing {
namespace {

constexpr std::size_t recent_objects = 1U << 17U;

// So every index fits.
static_assert(most_held_bytes / sizeof(std::int64_t) <= 1U << Value::index_bits);

bool is_container(Value value) { return value.type() == Type::list || value.type() == Type::dict; }

}  // namespace

Objects::Objects() : objects_(1), recent_(recent_objects) {}

Value Objects::make_integer(std::int64_t number) {
  if (number >> Value::index_bits == 0) return Value::of(Type::small_integer, number);
  charge(sizeof number);
  numbers_.push_back(number);
  return Value::of(Type::integer, numbers_.size() - 1);
}

Value Objects::make_text(std::string_view text) { return Value::of(Type::text, text.empty() ? 0 : shared(text, 0)); }

Value Objects::extended(Value container, std::span<const Value> more) {
  if (more.empty()) return container;
  if (items(container).size() + more.size() > most_items)
    throw Error("it has a list of more than 20,000,000 entries, which is layermem's limit; lower max_entries");
  const std::string_view bytes(reinterpret_cast<const char*>(more.data()), more.size_bytes());
  std::uint32_t index = container.index();
  if (index == 0) return Value::of(container.type(), shared(bytes, depth_around(more)));

  const Object old = objects_[index];
  if (const std::size_t size = old.size + bytes.size(); !old.grows || size > std::bit_ceil(old.size))
    index = add(bytes_of(index), std::bit_ceil(size), old.depth, true);
  Object& object = objects_[index];
  std::memcpy(static_cast<char*>(object.data) + object.size, bytes.data(), bytes.size());
  object.size += static_cast<std::uint32_t>(bytes.size());
  object.depth = std::max(object.depth, depth_around(more));
  return Value::of(container.type(), index);
}

void Objects::charge(std::size_t bytes) {
  held_bytes_ += bytes;
  if (held_bytes_ >= most_held_bytes)
    throw Error("its objects take more than " + format_size(most_held_bytes) + ", which is layermem's limit");
}

std::optional<std::int64_t> Objects::integer(Value value) const {
  if (value.type() == Type::small_integer) return value.index();
  return value.type() == Type::integer ? std::optional(numbers_[value.index()]) : std::nullopt;
}

std::string_view Objects::text(Value value) const { return bytes_of(value.type() == Type::text ? value.index() : 0); }

std::span<const Value> Objects::items(Value value) const {
  const Object& object = objects_[is_container(value) ? value.index() : 0];
  return {static_cast<const Value*>(object.data), object.size / sizeof(Value)};
}

std::uint32_t Objects::shared(std::string_view bytes, std::uint8_t depth) {
  const std::uint64_t hash = profile::hash(bytes);
  Recent& recent = recent_[hash % recent_objects];
  const auto rest = static_cast<std::uint32_t>(hash >> 32U);
  if (recent.hash != rest || bytes_of(recent.index) != bytes || objects_[recent.index].depth != depth)
    recent = {rest, add(bytes, bytes.size(), depth, false)};
  return recent.index;
}

std::uint32_t Objects::add(std::string_view bytes, std::size_t room, std::uint8_t depth, bool grows) {
  charge(sizeof(Object) + room);
  void* const data = memory_.allocate(room, alignof(Value));
  std::memcpy(data, bytes.data(), bytes.size());
  objects_.push_back({data, static_cast<std::uint32_t>(bytes.size()), depth, grows});
  return static_cast<std::uint32_t>(objects_.size() - 1);
}

std::uint8_t Objects::depth_around(std::span<const Value> items) const {
  std::uint8_t depth = 0;
  for (const Value item : items) {
    if (is_container(item)) depth = std::max(depth, objects_[item.index()].depth);
  }
  if (depth == most_nesting) throw Error("it is nested more than 64 deep, which is layermem's limit");
  return depth + 1;
}

std::string_view Objects::bytes_of(std::uint32_t index) const {
  return {static_cast<const char*>(objects_[index].data), objects_[index].size};
}

}  // namespace layermem::importing
