// What the events of one step, or one part of it, did to each layer's bytes.
#pragma once

#include "support/page_array.hpp"

#include <layermem/figures.hpp>

#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace layermem::ledger {

using LayerId = std::uint32_t;
using SpaceId = std::uint8_t;
/// An open call. Slots are reused; 0 is no call.
using CallSlot = std::uint16_t;
/// Counts changes from the start of the run.
using Position = std::uint64_t;

/// For a loop over events or changes. Processors stop loading ahead by themselves at the end of a page.
[[gnu::always_inline]] inline void prefetch_after(const void* item) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(item) + 2048));
}

struct Change {
  /// Kept steps store these numbers.
  enum Kind : std::uint8_t {
    use,      // `bytes` more are held by `layer` in `role`
    reserve,  // `bytes` more are in segments
    pool,     // `bytes` more of the segments are filled by blocks
    enter,    // `call` opens, of `layer`; `bytes` is its phase and `block` its parent's slot
    exit,     // `call` closes
    failure,  // `call` could not get `bytes`; `block` indexes what the pools looked like
    charge,   // the system charges `bytes`; `block` indexes what else was read then
    mark,     // `block` indexes its name
    limit,    // `block` indexes the readings of limits
    retry,    // the thread whose request failed enters a call
    count,    // `layer` is a MemoryMetric, of which there is one more; or if `block` is 1, `bytes` by the allocator's
              // count
    // In these, `layer` is the id of a metric or a window.
    measure,       // `bytes` has the bits of the value, and `block` is the time
    unavailable,   // `block` indexes the reason
    begin_window,  // as in the next two, `block` is the time, and `bytes` the most resident since the last edge
    end_window,
    stop,
  };

  Bytes bytes = 0;
  Position block = 0;  // where the block was born, which identifies it
  LayerId layer : 24 = 0;
  SpaceId space = 0;
  CallSlot call = 0;  // the call that made the block, while that is open
  Kind kind = use;
  Role role{};

  /// The last five members as they lie in memory.
  [[nodiscard]] std::uint64_t account() const {
    return layer | std::uint64_t{space} << 24U | std::uint64_t{call} << 32U | std::uint64_t{kind} << 48U |
           static_cast<std::uint64_t>(role) << 56U;
  }
};
static_assert(sizeof(Change) == 24);

/// Replaces changes of one instant by their sums for each block, owner and role, in order of birth.
void net(std::vector<Change>& changes);

/// The changes since the last settling, in order. Until they are settled they can be corrected, which is what gives
/// the ledger its hindsight.
class Changes {
 public:
  explicit Changes(Position start = 1) { restart_at(start); }

  /// Corrections to blocks that were born earlier apply at this position, which holds no change of its own.
  [[nodiscard]] Position start() const { return start_; }
  [[nodiscard]] Position next() const { return start_ + size_; }

  [[gnu::always_inline]] void add(const Change& change) {
    if (size_ == changes_.size()) [[unlikely]] {
      grow();
    }
    // Word by word, so that they stay in registers: copying a struct that was just built would stall.
    Change& added = changes_[size_++];
    prefetch_after(&added);
    added.bytes = change.bytes;
    added.block = change.block;
    const std::uint64_t account = change.account();
    std::memcpy(reinterpret_cast<char*>(&added) + 16, &account, sizeof account);
  }
  Change& at(Position position) { return changes_[position - start_]; }
  /// Adds a change at the same instant as the one at `position`.
  void correct(Position position, const Change& change) { corrections_.push_back({position, change}); }

  /// Ends correcting. Each instant is netted and its losses put first, so that no sum ever passes through a value
  /// higher than one that it really had.
  void close();
  void restart() { restart_at(next()); }

  /// Calls `visit` with consecutive spans of the closed changes.
  template <class Visit>
  void for_each_span(Visit&& visit) const {
    std::span<const Change> rest(changes_.begin(), size_);
    for (const Correction& correction : corrections_) {
      const std::size_t before = rest.size() - (next() - correction.position);
      visit(rest.first(before));
      visit(std::span(&correction.change, 1));
      rest = rest.subspan(before);
    }
    visit(rest);
  }

 private:
  struct Correction {
    Position position;
    Change change;
  };

  void restart_at(Position start);
  void grow();

  Position start_ = 0;
  PageArray<Change> changes_;
  std::size_t size_ = 0;  // how many of them are in use
  std::vector<Correction> corrections_;
};

}  // namespace layermem::ledger
