// What one event did, once the ledger has decided whose bytes it moved.
#pragma once

#include "journal/packing.hpp"
#include "model/ids.hpp"
#include "model/statistics.hpp"

#include <layermem/figures.hpp>

#include <bit>

namespace layermem::ledger {

/// Counts changes from the start of the run.
using Position = std::uint64_t;
/// Nanoseconds on the monotonic clock.
using Time = std::uint64_t;

/// Four words, whose meaning depends on the kind. Make and read them through the functions.
struct Change {
  /// Kept steps store the first nine, by these numbers. After each are the things that it has.
  enum Kind : std::uint8_t {
    use = 0,      // `bytes` more are held: space, layer, role, birth, call, site
    reserve = 1,  // `bytes` more are in segments: space
    pool = 2,     // `bytes` more of the segments are filled by blocks: space; and if it is one block, birth, address
    enter = 3,    // call, layer, phase, parent, opened, call_time, thread
    exit = 4,     // call, call_time
    failure = 5,  // `bytes` could not be had: space, call, payload
    thinned = 6,  // a stretch that lacks `bytes` changes begins, or with -1 it ends
    link = 7,     // call, how, and birth, which is 0 if the block is not known
    segment = 8,  // one of `bytes` comes, or below 0 it goes: space, begin, segment_use
    charge,       // the system charges `bytes`: space, payload
    mark,         // payload
    limit,        // space, payload
    retry,        // the thread whose request failed enters a call
    no_backward,  // can follow the latest forward
    count,        // one more retry or failure: space, counted, allocators_total
    measure,      // metric, value, time
    unavailable,  // metric, payload
    // The edges of windows. `bytes` is the most that was resident since the last edge.
    begin_window,  // window, time
    end_window,    // window, time
    stop,          // time
  };

  Bytes bytes = 0;
  std::uint64_t operand = 0;
  std::uint32_t subject : 24 = 0;
  SpaceId space{};
  CallSlot call{};  // for a block, the call that made it, while that is open
  Kind kind = use;
  Role role{};
  std::uint32_t detail = 0;
  ThreadId thread{};

  static Change of_block(SpaceId space, LayerId layer, Role role, Bytes bytes, Position birth = 0, CallSlot call = {},
                         SiteId site = {}) {
    return {bytes, birth, layer, space, call, use, role, site};
  }
  static Change of_segments(Kind kind, SpaceId space, Bytes bytes) { return {bytes, 0, 0, space, {}, kind}; }
  static Change of_pooled(SpaceId space, Position birth, std::uint64_t address, Bytes bytes) {
    return {bytes,
            birth,
            0,
            space,
            {},
            pool,
            {},
            static_cast<std::uint32_t>(address),
            static_cast<ThreadId>(address >> 32U)};
  }
  static Change of_segment(SpaceId space, std::uint64_t begin, Bytes bytes, journal::SegmentUse use) {
    return {bytes, begin, use.flags, space, {}, segment, {}, use.pool, static_cast<ThreadId>(use.stream)};
  }
  static Change of_enter(CallSlot call, LayerId layer, Phase phase, CallSlot parent, Position opened = 0, Time time = 0,
                         ThreadId thread = {}) {
    return {static_cast<Bytes>(time), opened, layer, {}, call, enter, static_cast<Role>(phase), parent, thread};
  }
  static Change of_exit(CallSlot call, Time time = 0) {
    return {.bytes = static_cast<Bytes>(time), .call = call, .kind = exit};
  }
  static Change of_link(journal::Link how, CallSlot call, Position birth = 0) {
    return {.operand = birth, .call = call, .kind = link, .role = static_cast<Role>(how)};
  }
  static Change of_payload(Kind kind, std::size_t payload, SpaceId space = {}, Bytes bytes = 0, CallSlot call = {}) {
    return {bytes, payload, 0, space, call, kind};
  }
  static Change of_count(SpaceId space, MemoryMetric counted, std::optional<Bytes> total = {}) {
    return {total.value_or(0), total.has_value(), static_cast<std::uint32_t>(counted), space, {}, count};
  }
  static Change of_measure(MetricId metric, double value, Time time) {
    return {std::bit_cast<Bytes>(value), time, metric, {}, {}, measure};
  }
  static Change of_unavailable(MetricId metric, std::size_t payload) {
    return {0, payload, metric, {}, {}, unavailable};
  }
  static Change of_edge(Kind kind, WindowId window, Time time, Bytes resident) {
    return {resident, time, window, {}, {}, kind};
  }

  [[nodiscard]] LayerId layer() const { return static_cast<LayerId>(subject); }
  /// Where the block was born, which identifies it.
  [[nodiscard, gnu::always_inline]] Position birth() const { return operand; }
  [[nodiscard]] std::uint64_t address() const { return detail | std::uint64_t{thread} << 32U; }
  [[nodiscard]] std::uint64_t begin() const { return operand; }
  [[nodiscard]] journal::SegmentUse segment_use() const { return {thread, detail, static_cast<std::uint8_t>(subject)}; }
  [[nodiscard]] Phase phase() const { return static_cast<Phase>(role); }
  [[nodiscard]] journal::Link how() const { return static_cast<journal::Link>(role); }
  [[nodiscard]] Position opened() const { return operand; }
  /// 0 if it is not known.
  [[nodiscard]] Time call_time() const { return static_cast<Time>(bytes); }
  [[nodiscard]] CallSlot parent() const { return static_cast<CallSlot>(detail); }
  [[nodiscard]] SiteId site() const { return static_cast<SiteId>(detail); }
  /// Its place in one of the lists of Payloads.
  [[nodiscard]] std::size_t payload() const { return operand; }
  [[nodiscard]] MemoryMetric counted() const { return static_cast<MemoryMetric>(subject); }
  [[nodiscard]] std::optional<Bytes> allocators_total() const { return operand ? std::optional(bytes) : std::nullopt; }
  [[nodiscard]] MetricId metric() const { return static_cast<MetricId>(subject); }
  [[nodiscard]] double value() const { return std::bit_cast<double>(bytes); }
  [[nodiscard]] WindowId window() const { return static_cast<WindowId>(subject); }
  [[nodiscard]] Time time() const { return operand; }

  /// The opposite of a `use`, outside any call.
  [[nodiscard]] Change undone() const { return of_block(space, layer(), role, -bytes, birth(), no_call, site()); }

  /// The third word, as it lies in memory.
  [[nodiscard, gnu::always_inline]] std::uint64_t account() const {
    return subject | std::uint64_t{space} << 24U | std::uint64_t{call} << 32U | std::uint64_t{kind} << 48U |
           static_cast<std::uint64_t>(role) << 56U;
  }
};
static_assert(sizeof(Change) == 32);

}  // namespace layermem::ledger
