// The journal's record. Its layout and numbers are part of the file format.
#pragma once

#include <bit>
#include <cstdint>

namespace layermem::journal {

static_assert(std::endian::native == std::endian::little, "profiles are little-endian");

/// Which fields an event uses is listed in docs/reference/file-format.md.
enum class Kind : std::uint8_t {
  nothing,  // a free that was taken back
  dropped,  // a call whose arguments made no sense
  alloc,
  free,
  system_alloc,
  system_free,
  system_unmap,
  segment_alloc,
  segment_free,
  declare,
  enter,
  exit,
  end_thread,
  end_step,
  failure,
  charge,
  text,      // 16 bytes of metadata
  metadata,  // ends the metadata
  stop,
  system_move,
  limit,
  most_charged,
  exit_status,
  measure,
  begin_window,
  end_window,
  lost,   // events that a stalled thread kept out
  shape,  // 12 bytes of a block's shape
  no_backward,
  library,    // 16 bytes of its build id and path
  code_site,  // defines a site in a library
  host_part,
  link,
  system_undo,
  pooled,  // the system block around its address is a pool's
};

/// What plans need to know of a call. The first two tie it to a block.
enum class Link : std::uint8_t { input, output, node, no_replay };

enum class HostPart : std::uint8_t { free_heap, shared, mapped_files, code, child, children, starting_children };

/// What a charge's `address` holds.
enum class ChargeDetail : std::uint8_t { nothing, cached_by_driver, anonymous };

/// The last word of an event. It is written in one store, which commits the event.
struct Stamp {
  std::uint32_t subject = 0;  // a thread, the layer of a declaration, or how many were lost
  Kind kind{};
  std::uint8_t space = 0;
  std::uint8_t detail = 0;  // a phase, a role, a kind of metadata, or whether the thread is an OpenMP worker
  std::uint8_t check = 0;   // the lap in its low bits, and a checksum of the event above them
};

struct Event {
  using RawOnWire = void;
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  alignas(8) Stamp stamp;
};
static_assert(sizeof(Event) == 24);

inline constexpr std::uint8_t lap_bits = 3;

/// Tells this turn of the ring from the one before, and from a slot that was never written. `capacity` is a power of
/// two.
constexpr std::uint8_t lap_of(std::uint64_t position, std::uint64_t capacity) {
  return (position & capacity) == 0 ? 1 : 2;
}

/// Without its check.
[[gnu::always_inline]] inline std::uint64_t word_of(const Stamp& stamp) {
  return stamp.subject | static_cast<std::uint64_t>(stamp.kind) << 32U | std::uint64_t{stamp.space} << 40U |
         std::uint64_t{stamp.detail} << 48U;
}

/// The stamp that commits `event`, as one word. Its six bits of check catch 63 of 64 damaged events.
[[gnu::always_inline]] inline std::uint64_t committed_stamp(const Event& event, std::uint8_t lap) {
  const std::uint64_t word = word_of(event.stamp);
  constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
  const std::uint64_t check = (((event.address * odd + event.bytes) * odd + word + 1) * odd) >> 58U;
  return word | std::uint64_t{lap} << 56U | check << 58U;
}

/// The positions [begin, end) of a ring, or with the default mask, of an array.
struct Events {
  const Event* data = nullptr;
  std::uint64_t begin = 0, end = 0;
  std::uint64_t mask = ~std::uint64_t{0};

  const Event& operator[](std::uint64_t position) const { return data[position & mask]; }
};

}  // namespace layermem::journal
