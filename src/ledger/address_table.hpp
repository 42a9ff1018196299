// A hash table from addresses to small values, for the one lookup that each allocation and free costs.
//
// A lookup's time goes into branches that the processor guesses wrong, and into misses of its caches. So a bucket is
// searched in one go, by a byte of each key's hash; erasing moves nothing; and a new key gets the entry that was freed
// last. Abseil's map fills with tombstones under constant inserting and erasing, and holds two tables while it grows.
#pragma once

#include "support/page_array.hpp"
#include "support/ranges.hpp"

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <span>
#include <utility>

namespace layermem::ledger {

/// The address 0 marks a free entry, and is no key. Inserting invalidates pointers to entries.
template <class Value>
class AddressTable {
  using Number = std::uint32_t;  // of an entry
  static_assert(sizeof(Value) >= sizeof(Number), "a free entry's value holds the number of the next");

 public:
  struct alignas(32) Entry {
    Address address = 0;
    Value value;
  };
  /// It holds until the table changes.
  struct Found {
    Entry* entry = nullptr;
    std::size_t home = 0, bucket = 0;
    unsigned place = 0;
  };

  [[nodiscard]] std::size_t size() const { return size_; }
  // Out of line, GCC takes these two for functions with no effect, and drops the calls.
  [[gnu::always_inline]] void prefetch_bucket(Address address) const {
    __builtin_prefetch(&buckets_[key_of(address).home]);
  }
  /// It reads the bucket, so that should have been prefetched some time before.
  [[gnu::always_inline]] void prefetch_entry(Address address) const {
    const Key key = key_of(address);
    const Bucket& bucket = buckets_[key.home];
    __builtin_prefetch(&entries_[bucket.entries[first_of(bucket.with(key.tag) | last_place)]]);
  }

  [[gnu::always_inline]] Found locate(Address address) {
    const Key key = key_of(address);
    std::size_t at = key.home;
    do {
      const Bucket& bucket = buckets_[at];
      for (Places places = bucket.with(key.tag); places != 0; places &= places - 1) {
        Entry& entry = entries_[bucket.entries[first_of(places)]];
        if (entry.address == address) return {&entry, key.home, at, first_of(places)};
      }
      at = bucket.tags < one_passed ? key.home : after(at);
    } while (at != key.home);
    return {};
  }
  [[gnu::noinline]] Entry* find(Address address) { return locate(address).entry; }

  /// Returns the entry, and whether it is new. A new one's value is unspecified.
  [[gnu::always_inline]] std::pair<Entry*, bool> insert(Address address) {
    if (size_ == entries_.size()) [[unlikely]] {
      reserve(size() + std::max(size() / 4, std::min<std::size_t>(size(), 1024)));
    }
    const Key key = key_of(address);
    if (const Bucket& home = buckets_[key.home]; home.with(key.tag) != 0 || home.tags >= one_passed) [[unlikely]] {
      if (Entry* const old = find(address)) return {old, false};
    }
    const Number number = size_ == used_ ? used_++ : first_free_;
    Entry& entry = entries_[number];
    std::memcpy(&first_free_, &entry.value, sizeof first_free_);
    link(key, number);
    entry.address = address;
    ++size_;
    return {&entry, true};
  }

  [[gnu::always_inline]] void erase(const Found& found) {
    for (std::size_t at = found.home; at != found.bucket; at = after(at)) {
      if (buckets_[at].tags < most_passed) buckets_[at].tags -= one_passed;
    }
    buckets_[found.bucket].tags &= ~(std::uint64_t{0xff} << 8 * found.place);
    found.entry->address = 0;
    std::memcpy(static_cast<void*>(&found.entry->value), &first_free_, sizeof first_free_);
    first_free_ = static_cast<Number>(found.entry - entries_.begin());
    --size_;
  }
  [[gnu::noinline]] void erase(Entry* entry) { erase(locate(entry->address)); }

  /// The buckets are filled anew from the entries, so memory never holds two tables.
  [[gnu::noinline]] void reserve(std::size_t entries) {
    if (entries <= entries_.size()) return;
    // Sparse buckets are faster; those of a large table are up to half full, at 11 to 13 bytes an entry.
    buckets_.grow_for_lookups(entries / 3 + std::min<std::size_t>(entries / 3, 4096));
    std::ranges::fill(buckets_, Bucket{});
    for (Number number = 0; number < used_; ++number) {
      prefetch_bucket(entries_[std::min(number + 16, used_ - 1)].address);
      if (entries_[number].address != 0) link(key_of(entries_[number].address), number);
    }
    entries_.grow_for_lookups(entries);
  }

  template <class Visit>
  void for_each(Visit&& visit) {
    for (Entry& entry : std::span(entries_.begin(), used_)) {
      if (entry.address != 0) visit(entry.address, entry.value);
    }
  }

 private:
  /// Some of a bucket's six places, as the top bits of the low six bytes.
  using Places = std::uint64_t;
  static constexpr std::uint64_t each_place = 0x0101'0101'0101, last_place = std::uint64_t{0x80} << 40U;
  static constexpr std::uint64_t one_passed = std::uint64_t{1} << 48U, most_passed = 0 - one_passed;

  struct Bucket {
    /// A byte for each place, which is 0 if that is free. The top two bytes count the keys that found this bucket
    /// full, and lie in a later one. A count that has reached its highest stays there.
    std::uint64_t tags;
    std::array<Number, 6> entries;

    [[nodiscard, gnu::always_inline]] Places with(std::uint64_t tag) const {
      const std::uint64_t differences = tags ^ tag * each_place, low_bits = 0x7f * each_place;
      return ~(((differences & low_bits) + low_bits) | differences) & 0x80 * each_place;
    }
  };
  struct Key {
    std::size_t home;
    std::uint64_t tag;  // 1 to 255
  };

  static unsigned first_of(Places places) { return static_cast<unsigned>(std::countr_zero(places)) / 8; }
  [[nodiscard, gnu::always_inline]] Key key_of(Address address) const {
    constexpr std::uint64_t odd = 0x9e3779b97f4a7c15U;
    const std::uint64_t mixed = address * odd, hash = (mixed ^ mixed >> 32U) * odd;
    return {(hash >> 32U) * buckets_.size() >> 32U, std::max<std::uint64_t>(hash >> 24U & 0xffU, 1)};
  }
  [[nodiscard]] std::size_t after(std::size_t bucket) const { return bucket + 1 == buckets_.size() ? 0 : bucket + 1; }

  [[gnu::always_inline]] void link(Key key, Number number) {
    for (std::size_t at = key.home;; at = after(at)) {
      Bucket& bucket = buckets_[at];
      if (const Places free = bucket.with(0); free != 0) [[likely]] {
        bucket.tags |= key.tag << 8 * first_of(free);
        bucket.entries[first_of(free)] = number;
        return;
      }
      if (bucket.tags < most_passed) bucket.tags += one_passed;
    }
  }

  // Of the first `used_` entries, `size_` have keys. The others are a list from `first_free_`.
  Number size_ = 0, used_ = 0, first_free_ = 0;
  PageArray<Entry> entries_{8};
  PageArray<Bucket> buckets_{4};
};

}  // namespace layermem::ledger
