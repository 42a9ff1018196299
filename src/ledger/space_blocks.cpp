#include "ledger/space_blocks.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

/// A header and alignment explain only so much; a system block larger than that is carved up by the framework.
bool is_arena(Range system_block, Range framework_block) {
  return system_block.size() > 2 * framework_block.size() + 4096;
}

}  // namespace

// Blocks

/// Adapters declare the same whole blocks in every step.
void SpaceBlocks::declare(Range range, LayerId layer, Role role) {
  BlockParts::Entry* const entry = parts(AllocatorKind::framework).find(range.begin);
  if (entry == nullptr || range.size() == 0 || entry->value.bytes != range.size() || entry->value.is(BlockPart::hidden))
    return declare_parts(range, layer, role);
  BlockPart& part = entry->value;
  if (!part.is(BlockPart::declared)) {
    owners_.relabel(space_, part, layer, role);
    part.set(BlockPart::declared);
  } else if (part.layer != layer || part.role != role) {
    declare_parts(range, layer, role);
  }
}

void SpaceBlocks::declare_parts(Range range, LayerId layer, Role role) {
  bool seen = false;
  Bytes moved = 0;
  std::vector<Change> gains;
  for (const AllocatorKind allocator : {AllocatorKind::framework, AllocatorKind::system}) {
    BlockParts& parts = tables_.parts[allocator];
    if (moved == range.size()) break;
    for (const Address address : parts.cut_out(range)) {
      BlockPart& part = parts.at(address);
      if (part.is(BlockPart::hidden)) continue;
      seen = true;
      moved += part.bytes;
      if (!part.is(BlockPart::declared)) {
        owners_.relabel(space_, part, layer, role);
        part.set(BlockPart::declared);
      } else if (part.layer != layer || part.role != role) {
        owners_.changes.add(Attribution::use(space_, part, -part.bytes, owners_.open_maker(part)));
        part.layer = layer;
        part.role = role;
        part.set(BlockPart::redeclared);
        gains.push_back(Attribution::use(space_, part, part.bytes, owners_.open_maker(part)));
      }
    }
  }
  for (const Change& gain : gains) owners_.changes.add(gain);
  if (!seen && range.size() != 0) ++owners_.quality.unseen_declarations;
}

/// Returns false if it is the same block, which a second framework source names too.
bool SpaceBlocks::end_stale(AllocatorKind allocator, BlockParts::Entry* stale, Range range) {
  const bool same =
      allocator == AllocatorKind::framework && tables_.parts[allocator].block_around(range.begin) == range;
  if (same) return false;
  ++owners_.quality.missed_frees;
  end_block(allocator, stale);
  return true;
}

void SpaceBlocks::free_rare(AllocatorKind allocator, Address address, BlockParts::Entry* first) {
  std::map<Address, Address>& absorbed = tables_.absorbed;
  if (allocator == AllocatorKind::framework && is_private(address)) {
    if (first != nullptr) keep_private(address);
  } else if (first != nullptr && !first->value.is(BlockPart::interior)) {
    end_block(allocator, first);
  } else if (allocator == AllocatorKind::framework && absorbed.contains(address)) {
    release({address, absorbed.extract(address).mapped()}, false);
  } else {
    ++owners_.quality.unknown_frees;
  }
}

void SpaceBlocks::undo(Address address) {
  if (BlockParts::Entry* entry = parts(AllocatorKind::system).find(address)) owners_.hide(space_, entry->value);
  free_rare(AllocatorKind::system, address, parts(AllocatorKind::system).find(address));
}

void SpaceBlocks::unmap(Range range) { cut_away(AllocatorKind::system, range); }

void SpaceBlocks::cut_away(AllocatorKind allocator, Range range) {
  BlockParts& parts = tables_.parts[allocator];
  for (const Address address : parts.cut_out(range)) {
    end_part(address, parts.at(address));
    parts.erase(parts.find(address));
  }
  // What is left after the hole is a block of its own.
  if (BlockParts::Entry* rest = parts.find(range.end)) rest->value.clear(BlockPart::interior);
}

void SpaceBlocks::end_block(AllocatorKind allocator, BlockParts::Entry* first) {
  BlockParts& parts = tables_.parts[allocator];
  for (BlockParts::Entry* entry = first; entry != nullptr;) {
    const Address next = entry->address + entry->value.bytes;
    const bool continued = entry->value.is(BlockPart::continued);
    end_part(entry->address, entry->value);
    parts.erase(entry);
    entry = continued && parts.continues_at(next) ? parts.find(next) : nullptr;
  }
}

void SpaceBlocks::end_part(Address address, BlockPart& part) {
  if (part.is(BlockPart::backs_segment)) release(Range::of(address, part.bytes), false);
  if (part.is(BlockPart::hidden)) return;
  owners_.end_use(space_, part);
  if (part.is(BlockPart::pooled)) owners_.changes.add(Change::of_pooled(space_, part.birth, address, -part.bytes));
}

// Where system blocks, a pool's segments and a framework's blocks name the same memory

/// Makes a part reserved instead of used, from its birth until it is freed.
void SpaceBlocks::reserve(Address address, BlockPart& part) {
  const Bytes added = tables_.segments.add(Range::of(address, part.bytes));
  const bool was_filled = part.is(BlockPart::hidden);  // then its bytes were a framework's block, and no pool's
  owners_.hide(space_, part);
  if (added == 0) return;
  was_filled ? add_to_segments(Change::reserve, added)
             : owners_.correct_since_birth(space_, part, Change::reserve, added);
  part.set(BlockPart::backs_segment);
}

/// For a framework's new block. Declared bytes beside it keep counting.
void SpaceBlocks::displace_system_blocks(Range range, bool are_segments) {
  BlockParts& system = tables_.parts[AllocatorKind::system];
  std::vector<Address> below = system.overlapping(range);
  if (std::ranges::any_of(below, [&](Address at) { return system.at(at).is(BlockPart::declared); })) {
    below = system.cut_out(range);
  }
  for (const Address address : below) {
    const Range block = system.block_around(address);
    for (const Address start : system.overlapping(block)) {
      BlockPart& part = system.at(start);
      if (part.is(BlockPart::declared) && (start < range.begin || start >= range.end)) continue;
      are_segments || is_arena(block, range) ? reserve(start, part) : owners_.hide(space_, part);
    }
    pool_blocks_in(block);
  }
}

void SpaceBlocks::reserve_below(Range range) {
  if (!tables_.segments.covers(range)) displace_system_blocks(range, true);
}

/// For a framework's new block. Returns whether it lies in a segment. The next change is its birth.
bool SpaceBlocks::make_way(Range range) {
  if (!tables_.segments.covers(range)) {
    displace_system_blocks(range, false);
    if (!tables_.segments.covers(range)) return false;
  }
  owners_.changes.add(Change::of_pooled(space_, owners_.changes.next() + 1, range.begin, range.size()));
  return true;
}

/// For a new system block. A pool may reserve addresses, report them, and only then commit them.
void SpaceBlocks::hide_within_segments(Range range) {
  BlockParts& system = tables_.parts[AllocatorKind::system];
  for (const Range covered : tables_.segments.within(range)) {
    for (const Address address : system.cut_out(covered)) owners_.hide(space_, system.at(address));
  }
}

/// A pool may take its segment from an allocator that reports blocks itself, another pool included. The block makes
/// room for the pool's own, and only its free is still expected.
void SpaceBlocks::absorb_block_around(Range segment) {
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  const std::vector<Address> around = framework.overlapping(segment);
  if (around.empty()) return;
  const Range block = framework.block_around(around.front());
  if (block.begin > segment.begin || block.end < segment.end) return;
  tables_.absorbed[block.begin] = block.begin;
  for (const Address address : framework.overlapping(block)) {
    BlockPart& part = framework.at(address);
    if (part.is(BlockPart::pooled)) owners_.correct_since_birth(space_, part, Change::pool, -part.bytes);
    reserve(address, part);
    if (part.is(BlockPart::backs_segment)) tables_.absorbed[block.begin] = block.end;
    framework.erase(framework.find(address));
  }
}

void SpaceBlocks::add_segment(Range range, journal::SegmentUse use) {
  absorb_block_around(range);
  BlockParts& system = tables_.parts[AllocatorKind::system];
  for (const Address address : system.cut_out(range)) reserve(address, system.at(address));
  if (tables_.segments.covers(range)) {
    tables_.inner_segments.add(range);
  } else {
    add_to_segments(Change::reserve, tables_.segments.add(range));
  }
  tables_.reported.add(space_, range, use, owners_.changes);
  pool_blocks_in(range);
  if (use.pool != 0 && is_private(range.begin)) fill_private(range);
}

/// For the blocks that were there before their segment was known.
void SpaceBlocks::pool_blocks_in(Range range) {
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  for (const Address address : framework.overlapping(range)) {
    BlockPart& part = framework.at(address);
    if (part.is(BlockPart::pooled) || !tables_.segments.covers(Range::of(address, part.bytes))) continue;
    part.set(BlockPart::pooled);
    owners_.changes.add(Change::of_pooled(space_, part.birth, address, part.bytes));
  }
}

void SpaceBlocks::remove_segment(Range range) { release(range, tables_.inner_segments.covers(range)); }

/// What was reserved stays so, at its new address.
bool SpaceBlocks::move(Address from, Address to) {
  BlockParts& system = tables_.parts[AllocatorKind::system];
  if (system.find(from) == nullptr || system.continues_at(from)) return false;
  const Range block = system.block_around(from), target = Range::of(to, block.size());
  if (to == 0 || target.end < to || !system.overlapping(target).empty()) return false;
  for (const Address address : system.overlapping(block)) {
    const BlockPart part = system.at(address);
    const Range moved = Range::of(to + (address - from), part.bytes);
    system.erase(system.find(address));
    system.insert(moved.begin).first->value = part;
    if (!part.is(BlockPart::backs_segment)) continue;
    release(Range::of(address, part.bytes), false);
    add_to_segments(Change::reserve, tables_.segments.add(moved));
  }
  hide_within_segments(target);
  return true;
}

/// Ends the blocks in `range`. Unless it stays reserved, by an outer pool or as a live system block, it is gone.
void SpaceBlocks::release(Range range, bool stays_reserved) {
  if (is_private(range.begin)) cut_away(AllocatorKind::framework, range);
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  for (const Address address : framework.overlapping(range)) {
    const BlockParts::Entry* found = framework.find(address);
    if (found == nullptr || !found->value.is(BlockPart::pooled)) continue;
    end_block(AllocatorKind::framework, framework.find(framework.block_around(address).begin));
  }
  tables_.reported.remove(space_, range, stays_reserved, owners_.changes);
  tables_.inner_segments.remove(range);
  const Bytes removed = stays_reserved ? 0 : tables_.segments.remove(range);
  if (removed != 0) add_to_segments(Change::reserve, -removed);
}

// Private pools. Nobody else may use their segments, so parts fill those at all times.

bool SpaceBlocks::is_private(Address address) const {
  const StoredSegment* segment = private_bytes() == 0 ? nullptr : tables_.reported.around(address);
  return segment != nullptr && segment->pool != 0;
}

void SpaceBlocks::fill_private(Range segment) {
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  Address from = segment.begin;
  const auto fill_to = [&](Address to) {
    if (to <= from || from == 0 || framework.find(from) != nullptr) return;
    const Bytes bytes = Range{from, to}.size();
    owners_.changes.add(Change::of_pooled(space_, owners_.changes.next() + 1, from, bytes));
    owners_.begin_use(space_, framework.insert(from).first->value, bytes, no_call, {}, BlockPart::pooled);
  };
  for (const Address address : framework.overlapping(segment)) {
    fill_to(address);
    from = std::max(from, Range::of(address, framework.at(address).bytes).end);
  }
  fill_to(segment.end);
}

/// For a new block. If its segment was made for it, the rise is the block's, and so is a peak.
void SpaceBlocks::take_private(Range range) {
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  const Position latest = owners_.changes.next() - 1;
  for (const Address address : framework.cut_out(range)) {
    BlockPart& part = framework.at(address);
    if (part.birth != latest || !part.is(BlockPart::pooled)) continue;
    owners_.hide(space_, part);
    owners_.changes.add(Change::of_pooled(space_, part.birth, address, -part.bytes));
  }
  cut_away(AllocatorKind::framework, range);
  for (const auto& [begin, end] : std::exchange(tables_.freed_gradients.ends, {})) {
    for (const Address address : framework.overlapping({begin, end})) {
      const BlockPart& part = framework.at(address);
      if (part.role == Role::gradient && is_private(address))
        declare(Range::of(address, part.bytes), part.layer, Role::workspace);
    }
  }
}

/// For a freed block, whose role is final now. One that only a declaration gives ends. But a replay makes the same
/// gradient again, so that role lasts until something new is captured.
void SpaceBlocks::keep_private(Address address) {
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  for (const Address start : framework.overlapping(framework.block_around(address))) {
    BlockPart& part = framework.at(start);
    if (owners_.may_be_workspace(part)) owners_.relabel(space_, part, part.layer, Role::workspace);
    part.set(BlockPart::declared);
    if (part.role == Role::gradient) {
      tables_.freed_gradients.add(Range::of(start, part.bytes));
    } else if (part.role != Role::activation && part.role != Role::activation_gradient && part.role != Role::other) {
      declare(Range::of(start, part.bytes), part.layer, Role::workspace);
    }
  }
}

// Questions

std::optional<LayerId> SpaceBlocks::owner_of(Range range) {
  std::optional<LayerId> owner;
  Bytes counted = 0;
  for (const AllocatorKind allocator : {AllocatorKind::framework, AllocatorKind::system}) {
    BlockParts& parts = tables_.parts[allocator];
    for (const Address address : parts.overlapping(range)) {
      const BlockPart& part = parts.at(address);
      if (part.is(BlockPart::hidden)) continue;
      counted += range.within(Range::of(address, part.bytes)).size();
      if (!owner) owner = part.layer;
    }
    if (counted >= range.size()) return owner;
  }
  return std::nullopt;
}

const BlockPart* SpaceBlocks::part_at(Address address) {
  for (const AllocatorKind allocator : {AllocatorKind::framework, AllocatorKind::system}) {
    const BlockParts::Entry* entry = tables_.parts[allocator].find(address);
    if (entry != nullptr && !entry->value.is(BlockPart::hidden)) return &entry->value;
  }
  return nullptr;
}

Bytes SpaceBlocks::outside_framework() {
  Bytes bytes = 0;
  tables_.parts[AllocatorKind::system].for_each(
      [&](Address /*address*/, const BlockPart& part) { bytes += part.is(BlockPart::hidden) ? 0 : part.bytes; });
  return bytes;
}

/// Neighbouring segments are not taken for one, since few pools can join them.
Hole SpaceBlocks::largest_hole() {
  BlockParts& framework = tables_.parts[AllocatorKind::framework];
  Hole largest;
  for (const auto& [begin, end] : tables_.segments.ends) {
    Address from = begin;
    const BlockPart* before = nullptr;
    const auto reach = [&](Address to, const BlockPart* after) {
      if (to <= from || Range{from, to}.size() <= largest.bytes) return;
      largest = {Range{from, to}.size(), {}};
      for (const BlockPart* pin : {before, after}) {
        if (pin != nullptr) largest.pins.push_back(*pin);
      }
    };
    for (const Address address : framework.overlapping({begin, end})) {
      const BlockPart& part = framework.at(address);
      reach(address, &part);
      before = &part;
      from = std::max(from, Range::of(address, part.bytes).end);
    }
    reach(end, nullptr);
  }
  return largest;
}

}  // namespace layermem::ledger
