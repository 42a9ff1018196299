// The live blocks of one kind of allocator in one space, by address.
#pragma once

#include "ledger/address_table.hpp"
#include "ledger/change.hpp"
#include "support/ranges.hpp"

#include <absl/container/btree_set.h>

#include <vector>

namespace layermem::ledger {

inline constexpr std::uint64_t largest_block = std::uint64_t{1} << 48U;

constexpr bool is_sound(Address address, std::uint64_t bytes) {
  return bytes <= largest_block && address + bytes >= address;
}

/// A whole block, or a part of one that a declaration, a segment or a partial unmap has cut out. Saved states store
/// this.
struct BlockPart {
  enum Flag : std::uint8_t {
    declared = 1,
    redeclared = 2,       // its owner or role is not the one that it had at birth
    corrected = 4,        // the change at its birth no longer describes this part alone
    continued = 8,        // the next part is of the same block
    interior = 16,        // not the first part of its block
    hidden = 32,          // counted as a segment or as a framework's block instead
    pooled = 64,          // lies in a segment
    backs_segment = 128,  // a segment ends with it
  };

  // The site has the bits that the size and the layer leave, so that a part and its address fill half a cache line.
  Bytes bytes : 50 = 0;
  std::uint64_t site_low : 14 = 0;
  Position birth = 0;
  LayerId layer : 24 {};
  std::uint32_t site_high : 8 = 0;
  CallSlot call{};
  Role role{};
  std::uint8_t flags = 0;

  [[nodiscard]] SiteId site() const { return static_cast<SiteId>(site_low | std::uint32_t{site_high} << 14U); }
  [[nodiscard]] bool is(unsigned any_of) const { return (flags & any_of) != 0; }
  void set(unsigned all_of) { flags |= all_of; }
  void clear(unsigned all_of) { flags &= ~all_of; }
};

/// Inserting invalidates pointers to parts.
class BlockParts : private AddressTable<BlockPart> {
 public:
  using AddressTable::Entry, AddressTable::erase, AddressTable::find, AddressTable::for_each, AddressTable::locate;
  using AddressTable::prefetch_bucket, AddressTable::prefetch_entry, AddressTable::reserve, AddressTable::size;

  /// `address` is the start of a part.
  BlockPart& at(Address address) { return find(address)->value; }
  [[nodiscard]] bool continues_at(Address address) {
    const Entry* entry = find(address);
    return entry != nullptr && entry->value.is(BlockPart::interior);
  }

  [[gnu::always_inline]] std::pair<Entry*, bool> insert(Address address) {
    if (indexing_) [[unlikely]] {
      index_later(address);
    }
    return AddressTable::insert(address);
  }

  /// The starts of the parts that share a byte with `range`, in order.
  std::vector<Address> overlapping(Range range);
  /// The same, after cutting the parts that reach beyond it.
  std::vector<Address> cut_out(Range range);
  /// All of the block that the part at `address` is part of.
  Range block_around(Address address);

 private:
  void index_later(Address address);
  void update_index();
  void split(Address start, Address at);

  // Ordering by address would cost more than all the rest of an allocation, and few runs ask for ranges often. So the
  // index is brought up to date only by a question, may hold freed addresses, and is dropped when it falls far behind.
  absl::btree_set<Address> index_;
  std::vector<Address> unindexed_;
  bool indexing_ = false;
};

}  // namespace layermem::ledger
