// The live blocks of one allocator level in one space, by address.
#pragma once

#include "ledger/changes.hpp"
#include "support/ranges.hpp"

#include <absl/container/btree_set.h>
#include <absl/container/flat_hash_map.h>

#include <vector>

namespace layermem::ledger {

/// A block, or a part of one that a declaration, a segment or a partial unmap has cut out. Checkpoints store this.
struct Piece {
  enum Flag : std::uint8_t {
    declared = 1,
    redeclared = 2,  // its owner or role is not the one that it had at birth
    corrected = 4,   // the change at its birth no longer describes this piece alone
    continued = 8,   // the next piece is of the same block
    interior = 16,   // not the first piece of its block
    hidden = 32,     // counted as a segment or as a framework's block instead
    pooled = 64,     // lies in a segment
  };

  Bytes bytes = 0;
  Position birth = 0;
  LayerId layer = 0;
  CallSlot call = 0;
  Role role{};
  std::uint8_t flags = 0;

  [[nodiscard]] bool is(unsigned any_of) const { return (flags & any_of) != 0; }
  void set(unsigned all_of) { flags |= all_of; }
  void clear(unsigned all_of) { flags &= ~all_of; }
};

/// Inserting invalidates pointers to pieces.
class Pieces {
 public:
  using Map = absl::flat_hash_map<Address, Piece>;

  [[nodiscard]] std::size_t size() const { return pieces_.size(); }
  auto begin() { return pieces_.begin(); }
  auto end() { return pieces_.end(); }
  [[nodiscard]] auto begin() const { return pieces_.begin(); }
  [[nodiscard]] auto end() const { return pieces_.end(); }
  Map::iterator find(Address address) { return pieces_.find(address); }
  Piece& at(Address address) { return pieces_.at(address); }
  void erase(Map::iterator piece) { pieces_.erase(piece); }

  /// False if a piece starts there already.
  bool insert(Address address, const Piece& piece) {
    if (indexing_) [[unlikely]]
      index_later(address);
    return pieces_.try_emplace(address, piece).second;
  }

  /// The starts of the pieces that share a byte with `range`, in order.
  std::vector<Address> overlapping(Range range);
  /// The same, after cutting the pieces that reach beyond it.
  std::vector<Address> cut_out(Range range);
  /// All of the block that the piece at `address` is part of.
  Range block_around(Address address);

 private:
  void index_later(Address address);
  void update_index();
  void split(Address piece, Address at);

  Map pieces_;
  // Ordering by address would cost more than all the rest of an allocation, and few runs ask for ranges often. So the
  // index is brought up to date only by a question, may hold freed addresses, and is dropped when it falls far behind.
  absl::btree_set<Address> index_;
  std::vector<Address> unindexed_;
  bool indexing_ = false;
};

}  // namespace layermem::ledger
