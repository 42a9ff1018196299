// The journal's record. Its layout and numbers are part of the file format.
#pragma once

#include <bit>
#include <cstdint>

namespace layermem::journal {

static_assert(std::endian::native == std::endian::little, "profiles are little-endian");

/// Which fields an event uses is listed in docs/file-format.md.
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
  text,  // 16 bytes of a note
  note,  // ends a note
  stop,
  system_move,
};

/// The last word of an event. It is written in one store, which commits the event.
struct Stamp {
  std::uint32_t subject = 0;  // a thread, or the layer of a declaration
  Kind kind{};
  std::uint8_t space = 0;
  std::uint8_t detail = 0;  // a phase, a role, a kind of note, or whether the thread is an OpenMP worker
  std::uint8_t lap = 0;     // tells this turn of the ring from the one before; 0 if never written
};

struct Event {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  alignas(8) Stamp stamp;
};
static_assert(sizeof(Event) == 24);

/// `capacity` is a power of two.
constexpr std::uint8_t lap_of(std::uint64_t position, std::uint64_t capacity) {
  return (position & capacity) == 0 ? 1 : 2;
}

/// The positions [begin, end) of a ring, or with the default mask, of an array.
struct Events {
  const Event* data = nullptr;
  std::uint64_t begin = 0, end = 0;
  std::uint64_t mask = ~std::uint64_t{0};

  const Event& operator[](std::uint64_t position) const { return data[position & mask]; }
};

}  // namespace layermem::journal
