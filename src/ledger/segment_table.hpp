// The segments that a space's pools have reported, one by one. Kept steps and private pools need them.
#pragma once

#include "ledger/changes.hpp"
#include "model/wire.hpp"
#include "support/ranges.hpp"

#include <map>

namespace layermem::ledger {

struct StoredSegment {
  Address end = 0;
  std::uint32_t stream = 0, pool = 0;
  std::uint8_t flags = 0;
};
void fields(StoredSegment& v, auto&& f) { f(1, v.end), f(2, v.stream), f(3, v.pool), f(4, v.flags); }

/// A segment always goes whole. What is left of one comes anew.
struct SegmentTable {
  std::map<Address, StoredSegment> by_begin;  // disjoint
  Bytes private_bytes = 0;                    // of those that have a pool

  /// A segment within another is left out.
  void add(SpaceId space, Range range, journal::SegmentUse use, Changes& changes);
  /// With `is_inner`, the range may be of a segment that was left out, so the one around it stays.
  void remove(SpaceId space, Range range, bool is_inner, Changes& changes);
  /// The segment that has `address`, or null.
  [[nodiscard]] const StoredSegment* around(Address address) const;
  /// Appends the changes that make them all.
  void list(SpaceId space, std::vector<Change>& changes) const;
};

/// Takes out each segment that both comes and goes, or both goes and comes. Losses then come first.
void cancel_segments(std::vector<Change>& segments);

}  // namespace layermem::ledger
