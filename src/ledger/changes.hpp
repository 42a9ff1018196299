// What the events of one step, or one part of it, did to each layer's bytes.
#pragma once

#include "ledger/change.hpp"
#include "support/page_array.hpp"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

namespace layermem::ledger {

/// For a loop over events or changes. Processors stop loading ahead by themselves at the end of a page.
[[gnu::always_inline]] inline void prefetch_after(const void* item) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(item) + 2048));
}

/// Changes to one account that follow each other. Only their highest sum and their last can show in any figure.
struct Run {
  std::size_t count = 0;
  Bytes sum = 0, high = 0;
};

/// The one that `changes` starts with.
[[gnu::always_inline]] inline Run run_of(std::span<const Change> changes) {
  const std::uint64_t account = changes.front().account();
  Run run{1, changes.front().bytes, changes.front().bytes};
  for (; run.count < changes.size() && changes[run.count].account() == account; ++run.count) {
    prefetch_after(&changes[run.count]);
    run.sum += changes[run.count].bytes;
    run.high = std::max(run.high, run.sum);
  }
  return run;
}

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
    added.operand = change.operand;
    const std::uint64_t account = change.account();
    std::memcpy(reinterpret_cast<char*>(&added) + 16, &account, sizeof account);
    added.detail = change.detail;
    added.thread = change.thread;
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
