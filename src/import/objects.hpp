// Plain data, held compactly. Equal texts and containers usually share one copy, and so one Value.
#pragma once

#include <cstdint>
#include <deque>
#include <memory_resource>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace layermem::importing {

inline constexpr std::size_t most_nesting = 64, most_items = 20'000'000;
inline constexpr std::uint64_t most_held_bytes = std::uint64_t{4} << 30U;

/// A tuple is a list, and a boolean is an integer. Floats and very large integers are `other`, with no value.
enum class Type : std::uint8_t { none, small_integer, integer, text, list, dict, other };

struct Value {
  static constexpr unsigned index_bits = 29;
  std::uint32_t bits = 0;

  static Value of(Type type, std::size_t index = 0) {
    return {static_cast<std::uint32_t>(type) << index_bits | static_cast<std::uint32_t>(index)};
  }
  [[nodiscard]] Type type() const { return static_cast<Type>(bits >> index_bits); }
  /// 0 for an empty text or container.
  [[nodiscard]] std::uint32_t index() const { return bits & ((1U << index_bits) - 1); }
};

/// Whatever makes a value throws Error past the limits above.
class Objects {
 public:
  Objects();

  Value make_integer(std::int64_t number);
  Value make_text(std::string_view text);
  /// A list or dict with more items, which for a dict are keys and values in turn. Use only the result from then on.
  Value extended(Value container, std::span<const Value> more);
  /// Counts memory that is held elsewhere.
  void charge(std::size_t bytes);

  // Each of these gives nothing for a value of another type.

  [[nodiscard]] std::optional<std::int64_t> integer(Value value) const;
  [[nodiscard]] std::string_view text(Value value) const;
  [[nodiscard]] std::span<const Value> items(Value value) const;

 private:
  struct Object {
    void* data = nullptr;
    std::uint32_t size = 0;  // in bytes
    std::uint8_t depth = 0;
    bool grows = false;  // then it is shared with no equal one, and has room up to the next power of two
  };
  struct Recent {
    std::uint32_t hash = 0, index = 0;
  };

  std::uint32_t shared(std::string_view bytes, std::uint8_t depth);
  std::uint32_t add(std::string_view bytes, std::size_t room, std::uint8_t depth, bool grows);
  [[nodiscard]] std::uint8_t depth_around(std::span<const Value> items) const;
  [[nodiscard]] std::string_view bytes_of(std::uint32_t index) const;

  std::pmr::monotonic_buffer_resource memory_;
  std::deque<Object> objects_;
  std::deque<std::int64_t> numbers_;
  std::vector<Recent> recent_;  // by hash; a newer object takes an older one's place
  std::uint64_t held_bytes_ = 0;
};

}  // namespace layermem::importing
