// What one event did, once the ledger has decided whose bytes it moved.
#pragma once

#include "model/ids.hpp"
#include "model/statistics.hpp"

#include <layermem/figures.hpp>

#include <bit>

namespace layermem::ledger {

/// Counts changes from the start of the run.
using Position = std::uint64_t;
/// Nanoseconds on the monotonic clock.
using Time = std::uint64_t;

/// Three words, whose meaning depends on the kind. Make and read them through the functions.
struct Change {
  /// Kept steps store the first six, by these numbers. After each are the things that it has.
  enum Kind : std::uint8_t {
    use = 0,      // `bytes` more are held: space, layer, role, birth, call
    reserve = 1,  // `bytes` more are in segments: space
    pool = 2,     // `bytes` more of the segments are filled by blocks: space
    enter = 3,    // call, layer, phase, parent
    exit = 4,     // call
    failure = 5,  // `bytes` could not be had: space, call, payload
    charge,       // the system charges `bytes`: space, payload
    mark,         // payload
    limit,        // space, payload
    retry,        // the thread whose request failed enters a call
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

  static Change of_block(SpaceId space, LayerId layer, Role role, Bytes bytes, Position birth = 0, CallSlot call = {}) {
    return {bytes, birth, layer, space, call, use, role};
  }
  static Change of_segments(Kind kind, SpaceId space, Bytes bytes) { return {bytes, 0, 0, space, {}, kind}; }
  static Change of_enter(CallSlot call, LayerId layer, Phase phase, CallSlot parent) {
    return {static_cast<Bytes>(phase), parent, layer, {}, call, enter};
  }
  static Change of_exit(CallSlot call) { return {.call = call, .kind = exit}; }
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
  [[nodiscard]] Position birth() const { return operand; }
  [[nodiscard]] Phase phase() const { return static_cast<Phase>(bytes); }
  [[nodiscard]] CallSlot parent() const { return static_cast<CallSlot>(operand); }
  /// Its place in one of the lists of Payloads.
  [[nodiscard]] std::size_t payload() const { return operand; }
  [[nodiscard]] MemoryMetric counted() const { return static_cast<MemoryMetric>(subject); }
  [[nodiscard]] std::optional<Bytes> allocators_total() const { return operand ? std::optional(bytes) : std::nullopt; }
  [[nodiscard]] MetricId metric() const { return static_cast<MetricId>(subject); }
  [[nodiscard]] double value() const { return std::bit_cast<double>(bytes); }
  [[nodiscard]] WindowId window() const { return static_cast<WindowId>(subject); }
  [[nodiscard]] Time time() const { return operand; }

  /// The last word, as it lies in memory.
  [[nodiscard]] std::uint64_t account() const {
    return subject | std::uint64_t{space} << 24U | std::uint64_t{call} << 32U | std::uint64_t{kind} << 48U |
           static_cast<std::uint64_t>(role) << 56U;
  }
};
static_assert(sizeof(Change) == 24);

}  // namespace layermem::ledger
