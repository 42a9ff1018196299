// A hash table from addresses to small values, for the one lookup that each allocation and free costs.
//
// Abseil's map took most of the time of settling here: under constant inserting and erasing it fills with tombstones,
// and a lookup misses the cache twice. This one probes linearly, leaves no tombstones, and touches one line, which the
// caller can prefetch.
#pragma once

#include "support/page_array.hpp"
#include "support/ranges.hpp"

#include <cstddef>
#include <utility>
#include <vector>

namespace layermem::ledger {

/// The address 0 marks a free slot, and is no key. Inserting and erasing invalidate pointers to entries.
template <class Value>
class AddressTable {
 public:
  struct alignas(32) Entry {
    Address address = 0;
    Value value;
  };

  [[nodiscard]] std::size_t size() const { return size_; }
  // Out of line, GCC takes it for a function with no effect, and drops the call.
  [[gnu::always_inline]] void prefetch(Address address) const {
    const Entry* home = slots_.begin() + home_of(address);
    __builtin_prefetch(home);
    __builtin_prefetch(home + 1);  // erasing looks there
  }

  [[gnu::always_inline]] Entry* find(Address address) {
    Entry& entry = slots_[probe(address)];
    return entry.address == 0 ? nullptr : &entry;
  }

  /// Returns the entry, and whether it is new. A new one's value is unspecified.
  [[gnu::always_inline]] std::pair<Entry*, bool> insert(Address address) {
    if (size_ >= limit_) [[unlikely]] {
      reserve(size_ + std::max(size_ / 4, std::min<std::size_t>(size_, 1024)));
    }
    Entry& entry = slots_[probe(address)];
    if (entry.address != 0) return {&entry, false};
    entry.address = address;
    ++size_;
    return {&entry, true};
  }

  [[gnu::always_inline]] void erase(Entry* entry) {
    // Later entries of the same run move back, unless that would put one before its home.
    auto hole = static_cast<std::size_t>(entry - slots_.begin());
    for (std::size_t slot = after(hole); slots_[slot].address != 0; slot = after(slot)) {
      const std::size_t home = home_of(slots_[slot].address);
      if (hole < slot ? home <= hole || home > slot : home <= hole && home > slot) {
        slots_[std::exchange(hole, slot)] = slots_[slot];
      }
    }
    slots_[hole].address = 0;
    --size_;
  }

  /// In place, so that memory never holds two tables.
  [[gnu::noinline]] void reserve(std::size_t entries) {
    if (entries <= limit_) return;
    // A sparse table is faster; a large one is kept dense, at 50 to 62 bytes an entry.
    const std::size_t old_count = slot_count_;
    slots_.grow_for_lookups(entries + entries * 11 / 20 + std::min<std::size_t>(3 * entries, 20'000));
    slot_count_ = slots_.size();
    limit_ = entries;
    // Homes keep their order and move up, so from the top down each entry lands among those that have moved. The few
    // that would not, at the two ends, wait.
    std::vector<Entry> waiting;
    for (std::size_t slot = old_count; slot-- > 0;) {
      if (slots_[slot].address == 0) continue;
      const Entry entry = std::exchange(slots_[slot], {});
      const std::size_t home = home_of(entry.address);
      if (const std::size_t place = probe(entry.address); slot <= home && home <= place) {
        slots_[place] = entry;
      } else {
        waiting.push_back(entry);
      }
    }
    for (const Entry& entry : waiting) slots_[probe(entry.address)] = entry;
  }

  template <class Visit>
  void for_each(Visit&& visit) {
    for (Entry& entry : slots_) {
      if (entry.address != 0) visit(entry.address, entry.value);
    }
  }

 private:
  [[nodiscard]] std::size_t home_of(Address address) const {
    constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
    const std::uint64_t mixed = address * odd;
    return static_cast<std::size_t>((static_cast<__uint128_t>((mixed ^ mixed >> 32U) * odd) * slot_count_) >> 64U);
  }
  [[nodiscard]] std::size_t after(std::size_t slot) const { return slot + 1 == slot_count_ ? 0 : slot + 1; }

  /// The slot that has `address`, or else the free one where it belongs.
  [[nodiscard, gnu::always_inline]] std::size_t probe(Address address) const {
    std::size_t slot = home_of(address);
    while (slots_[slot].address != address && slots_[slot].address != 0) slot = after(slot);
    return slot;
  }

  std::size_t slot_count_ = 16, limit_ = 4, size_ = 0;
  PageArray<Entry> slots_{slot_count_};
};

}  // namespace layermem::ledger
