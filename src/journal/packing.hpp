// What shares an event's fields with something else: a block's site, a call's time, and shapes.
#pragma once

#include "journal/event.hpp"
#include "model/ids.hpp"
#include "model/protobuf.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <string_view>

namespace layermem::journal {

// An allocation's or failure's `detail` has a bit for an OpenMP worker, six bits of a site, and a bit that says that
// there is one. The rest of the site lies above the size, in `bytes`.
inline constexpr unsigned size_bits = 49, site_bits = 21, has_site = 0x80;

[[gnu::always_inline]] inline Event with_site(Event event, std::uint32_t site) {
  if (site == 0 || event.bytes >> size_bits != 0) return event;
  event.bytes |= std::uint64_t{site >> 6U} << size_bits;
  event.stamp.detail |= has_site | (site & 63U) << 1U;
  return event;
}

struct Request {
  std::uint64_t bytes = 0;
  SiteId site{};
};

[[gnu::always_inline]] inline Request request_of(const Event& event) {
  if ((event.stamp.detail & has_site) == 0) return {event.bytes};
  return {event.bytes & ((std::uint64_t{1} << size_bits) - 1),
          static_cast<SiteId>(event.bytes >> size_bits << 6U | (event.stamp.detail >> 1U & 63U))};
}

inline bool is_of_openmp_worker(const Event& event) { return (event.stamp.detail & 1U) != 0; }

/// As for layermem_on_segment_alloc_for.
struct SegmentUse {
  std::uint32_t stream = 0, pool = 0;
  std::uint8_t flags = 0;
};

/// A segment's event has the pool as its `subject`, the flags as its `detail`, and the stream above the size.
inline Event segment_event(std::uint8_t space, std::uint64_t address, std::uint64_t bytes, SegmentUse use) {
  if (bytes >> size_bits != 0) return {.stamp = {.kind = Kind::dropped}};
  const std::uint64_t stream = std::min<std::uint32_t>(use.stream, INT16_MAX);
  return {address, bytes | stream << size_bits, {use.pool, Kind::segment_alloc, space, use.flags}};
}

inline std::uint64_t segment_bytes_of(const Event& event) {
  return event.bytes & ((std::uint64_t{1} << size_bits) - 1);
}

inline SegmentUse segment_use_of(const Event& event) {
  return {static_cast<std::uint32_t>(event.bytes >> size_bits), event.stamp.subject, event.stamp.detail};
}

// If an enter's `space` is 1, its `bytes` has the low bits of the time above the layer. They repeat after 13 days.
inline constexpr unsigned layer_bits = 20, tick_bits = 6;
inline constexpr std::uint32_t no_such_layer = (1U << layer_bits) - 1;

inline Event enter_event(std::uint64_t call, std::uint32_t layer, std::uint32_t thread, std::uint8_t phase,
                         std::uint64_t now_ns) {
  return {call, now_ns >> tick_bits << layer_bits | std::min(layer, no_such_layer), {thread, Kind::enter, 1, phase}};
}

inline std::uint64_t layer_of(const Event& enter) {
  return enter.stamp.space == 1 ? enter.bytes & no_such_layer : enter.bytes;
}

/// The time that is nearest to `known_ns`, which is also the result if the event has none.
inline std::uint64_t time_of(const Event& enter, std::uint64_t known_ns) {
  if (enter.stamp.space != 1) return known_ns;
  const std::uint64_t known = known_ns >> tick_bits;
  const std::int64_t later = static_cast<std::int64_t>(enter.bytes - (known << layer_bits)) >> layer_bits;
  return (known + later) << tick_bits;
}

// A shape is the number of its dimensions and each extent as varints, and then its dtype. `detail` counts its events.
inline constexpr std::size_t shape_bytes = 12, most_dtype_bytes = 32, most_shape_events = 17;

template <class Append>
void write_shape(std::uint8_t space, std::uint64_t address, std::string_view dtype,
                 std::span<const std::int64_t> extents, Append&& append) {
  std::array<char, most_shape_events * shape_bytes> text;
  std::size_t size = protobuf::write_varint(text.data(), extents.size());
  for (const std::int64_t extent : extents) size += protobuf::write_varint(&text[size], extent);
  size += dtype.copy(&text[size], most_dtype_bytes);
  std::memset(&text[size], 0, shape_bytes - 1);
  for (std::size_t at = 0; at < size; at += shape_bytes) {
    Event event{address, 0, {0, Kind::shape, space, static_cast<std::uint8_t>(at / shape_bytes)}};
    std::memcpy(&event.bytes, &text[at], sizeof event.bytes);
    std::memcpy(&event.stamp.subject, &text[at + sizeof event.bytes], sizeof event.stamp.subject);
    append(event);
  }
}

/// The event's part of the shape.
inline std::string_view shape_in(const Event& event) {
  return {reinterpret_cast<const char*>(&event.bytes), shape_bytes};
}

}  // namespace layermem::journal
