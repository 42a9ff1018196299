// The live blocks and segments of one space. Several allocators may report the same memory, which counts once.
#pragma once

#include "ledger/attribution.hpp"
#include "ledger/segment_table.hpp"

#include <map>
#include <optional>

namespace layermem::ledger {

/// `system` is malloc, mmap or a driver; a `framework` allocator lies above it.
enum class AllocatorKind : std::uint8_t { system, framework };

struct SpaceTables {
  EnumArray<AllocatorKind, BlockParts, 2> parts;
  RangeSet segments;
  RangeSet inner_segments;  // reported in memory that is reserved anyway, and that stays so when they are freed
  std::map<Address, Address> absorbed;  // framework blocks that turned out to be segments, and what each reserves
  SegmentTable reported;
  RangeSet freed_gradients;  // in private pools, since those last had a new block
};

/// The largest free stretch of a space's segments, and the blocks at its ends.
struct Hole {
  Bytes bytes = 0;
  std::vector<BlockPart> pins;
};

/// It refers to the tables, and is cheap to copy.
class SpaceBlocks {
 public:
  SpaceBlocks(SpaceId space, SpaceTables& tables, Attribution& owners)
      : space_(space), tables_(tables), owners_(owners) {}

  [[nodiscard]] BlockParts& parts(AllocatorKind allocator) const { return tables_.parts[allocator]; }

  /// `range` does not start at 0.
  void allocate(AllocatorKind allocator, Range range, CallSlot call, SiteId site);
  void free(AllocatorKind allocator, Address address);
  void unmap(Range range);
  /// Returns false unless `from` starts a system block, and there is room for it at `to`.
  bool move(Address from, Address to);
  void add_segment(Range range, journal::SegmentUse use = {});
  void remove_segment(Range range);
  /// Takes the system blocks under `range` for segments, whatever their size.
  void reserve_below(Range range);
  /// Frees a system block, which never counted.
  void undo(Address address);
  void declare(Range range, LayerId layer, Role role);

  /// The owner of the first byte of `range`, if every byte of it is counted.
  std::optional<LayerId> owner_of(Range range);
  /// The counted part that starts at `address`, or null.
  const BlockPart* part_at(Address address);
  /// The sum of the system blocks that are counted as themselves.
  Bytes outside_framework();
  Hole largest_hole();
  [[nodiscard]] Bytes private_bytes() const { return tables_.reported.private_bytes; }

 private:
  /// For the rare cases of `allocate` and `free`. With no pointer to the original, that stays in registers.
  [[nodiscard]] SpaceBlocks copy() const { return *this; }
  void add_to_segments(Change::Kind kind, Bytes bytes) {
    owners_.changes.add(Change::of_segments(kind, space_, bytes));
  }
  void declare_parts(Range range, LayerId layer, Role role);
  void reserve(Address address, BlockPart& part);
  void hide_within_segments(Range range);
  void pool_blocks_in(Range range);
  void absorb_block_around(Range segment);
  void release(Range range, bool stays_reserved);
  bool end_stale(AllocatorKind allocator, BlockParts::Entry* stale, Range range);
  [[nodiscard]] bool make_way(Range range);
  void displace_system_blocks(Range range, bool are_segments);
  void free_rare(AllocatorKind allocator, Address address, BlockParts::Entry* first);
  void end_block(AllocatorKind allocator, BlockParts::Entry* first);
  void end_part(Address address, BlockPart& part);
  void cut_away(AllocatorKind allocator, Range range);
  [[nodiscard]] bool is_private(Address address) const;
  void fill_private(Range segment);
  void take_private(Range range);
  void keep_private(Address address);

  SpaceId space_;
  SpaceTables& tables_;
  Attribution& owners_;
};

// Nearly every event is one of these two, so they are inlined into the ledger's loop.

[[gnu::always_inline]] inline void SpaceBlocks::allocate(AllocatorKind allocator, Range range, CallSlot call,
                                                         SiteId site) {
  if (allocator == AllocatorKind::framework && private_bytes() != 0 && copy().is_private(range.begin)) [[unlikely]] {
    if (range.size() == 0) return;
    copy().take_private(range);
  }
  auto [entry, is_new] = parts(allocator).insert(range.begin);
  if (!is_new) [[unlikely]] {
    if (!copy().end_stale(allocator, entry, range)) return;
    entry = parts(allocator).insert(range.begin).first;
  }
  bool pooled = false;
  if (allocator == AllocatorKind::framework &&
      (parts(AllocatorKind::system).size() != 0 || !tables_.segments.ends.empty())) {
    entry->value = {.bytes = range.size(), .flags = BlockPart::pooled};  // so that make_way passes over it
    pooled = copy().make_way(range);
  }
  owners_.begin_use(space_, entry->value, range.size(), call, site, pooled ? BlockPart::pooled : BlockPart::Flag{});
  if (allocator == AllocatorKind::system && !tables_.segments.ends.empty()) copy().hide_within_segments(range);
}

[[gnu::always_inline]] inline void SpaceBlocks::free(AllocatorKind allocator, Address address) {
  const auto found = parts(allocator).locate(address);
  BlockParts::Entry* const entry = found.entry;
  if (entry == nullptr || (entry->value.flags & ~BlockPart::declared) != 0) [[unlikely]] {
    copy().free_rare(allocator, address, entry);
    return;
  }
  owners_.end_use(space_, entry->value);
  parts(allocator).erase(found);
}

}  // namespace layermem::ledger
