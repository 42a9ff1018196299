// Where allocators name the same memory: system blocks, a pool's segments, and a framework's blocks.
#include "ledger/block_table.hpp"

namespace layermem::ledger {
namespace {

/// A header and alignment explain only so much; a system block larger than that is carved up by the framework.
bool is_arena(Range system_block, Range framework_block) {
  return system_block.size() > 2 * framework_block.size() + 4096;
}

}  // namespace

void BlockTable::hide(SpaceId space, BlockPart& part) {
  if (part.is(BlockPart::hidden)) return;
  if (part.is(BlockPart::redeclared)) {
    changes_.add(use(space, part, -part.bytes, open_maker(part)));
  } else if (part.birth > changes_.start() && !part.is(BlockPart::corrected)) {
    changes_.at(part.birth).bytes = 0;
  } else {
    correct_since_birth(space, part, Change::use, -part.bytes);
  }
  part.set(BlockPart::hidden);
}

/// Makes a part reserved instead of used, from its birth until it is freed.
void BlockTable::reserve(SpaceId space, Address address, BlockPart& part) {
  const Bytes added = spaces_[space].segments.add(Range::of(address, part.bytes));
  hide(space, part);
  if (added == 0) return;
  correct_since_birth(space, part, Change::reserve, added);
  part.set(BlockPart::backs_segment);
}

/// For a framework's new block. Returns whether it lies in a segment.
bool BlockTable::make_way(SpaceId space, Range range) {
  Space& blocks = spaces_[space];
  BlockParts& system = blocks.parts[AllocatorKind::system];
  if (!blocks.segments.covers(range)) {
    // Declared bytes beside the block keep counting.
    std::vector<Address> below = system.overlapping(range);
    if (std::ranges::any_of(below, [&](Address at) { return system.at(at).is(BlockPart::declared); })) {
      below = system.cut_out(range);
    }
    for (const Address address : below) {
      const Range block = system.block_around(address);
      for (const Address start : system.overlapping(block)) {
        BlockPart& part = system.at(start);
        if (part.is(BlockPart::declared) && (start < range.begin || start >= range.end)) continue;
        is_arena(block, range) ? reserve(space, start, part) : hide(space, part);
      }
    }
    if (!blocks.segments.covers(range)) return false;
  }
  changes_.add(of_segments(space, Change::pool, range.size()));
  return true;
}

/// For a new system block. A pool may reserve addresses, report them, and only then commit them.
void BlockTable::hide_within_segments(SpaceId space, Range range) {
  BlockParts& system = spaces_[space].parts[AllocatorKind::system];
  for (const Range covered : spaces_[space].segments.within(range)) {
    for (const Address address : system.cut_out(covered)) hide(space, system.at(address));
  }
}

/// A pool may take its segment from an allocator that reports blocks itself, another pool included. The block makes
/// room for the pool's own, and only its free is still expected.
void BlockTable::absorb_block_around(SpaceId space, Range segment) {
  Space& blocks = spaces_[space];
  BlockParts& framework = blocks.parts[AllocatorKind::framework];
  const std::vector<Address> around = framework.overlapping(segment);
  if (around.size() != 1) return;
  BlockPart& part = framework.at(around.front());
  const Range block = Range::of(around.front(), part.bytes);
  if (block.begin > segment.begin || block.end < segment.end || part.is(BlockPart::interior | BlockPart::continued))
    return;
  if (part.is(BlockPart::pooled)) changes_.add(of_segments(space, Change::pool, -part.bytes));
  reserve(space, block.begin, part);
  blocks.absorbed[block.begin] = part.is(BlockPart::backs_segment) ? block.end : block.begin;
  framework.erase(framework.find(block.begin));
}

void BlockTable::add_segment(SpaceId space, Range range) {
  Space& blocks = space_at(space);
  absorb_block_around(space, range);
  BlockParts& system = blocks.parts[AllocatorKind::system];
  for (const Address address : system.cut_out(range)) reserve(space, address, system.at(address));
  if (blocks.segments.covers(range)) {
    blocks.inner_segments.add(range);
  } else {
    changes_.add(of_segments(space, Change::reserve, blocks.segments.add(range)));
  }

  BlockParts& framework = blocks.parts[AllocatorKind::framework];
  for (const Address address : framework.overlapping(range)) {
    BlockPart& part = framework.at(address);
    if (part.is(BlockPart::pooled) || !blocks.segments.covers(Range::of(address, part.bytes))) continue;
    part.set(BlockPart::pooled);
    changes_.add(of_segments(space, Change::pool, part.bytes));
  }
}

void BlockTable::remove_segment(SpaceId space, Range range) {
  release(space, range, space_at(space).inner_segments.covers(range));
}

/// Neighbouring segments are not taken for one, since few pools can join them.
Hole BlockTable::largest_hole(SpaceId space) {
  Space& blocks = space_at(space);
  BlockParts& framework = blocks.parts[AllocatorKind::framework];
  Hole largest;
  for (const auto& [begin, end] : blocks.segments.ends) {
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

/// What was reserved stays so, at its new address.
bool BlockTable::move(SpaceId space, Address from, Address to) {
  BlockParts& system = space_at(space).parts[AllocatorKind::system];
  if (system.find(from) == nullptr || system.continues_at(from)) return false;
  const Range block = system.block_around(from), target = Range::of(to, block.size());
  if (to == 0 || target.end < to || !system.overlapping(target).empty()) return false;
  for (const Address address : system.overlapping(block)) {
    const BlockPart part = system.at(address);
    const Range moved = Range::of(to + (address - from), part.bytes);
    system.erase(system.find(address));
    system.insert(moved.begin).first->value = part;
    if (!part.is(BlockPart::backs_segment)) continue;
    release(space, Range::of(address, part.bytes), false);
    changes_.add(of_segments(space, Change::reserve, spaces_[space].segments.add(moved)));
  }
  hide_within_segments(space, target);
  return true;
}

/// Ends the blocks in `range`. Unless it stays reserved, by an outer pool or as a live system block, it is gone.
void BlockTable::release(SpaceId space, Range range, bool stays_reserved) {
  Space& blocks = spaces_[space];
  BlockParts& framework = blocks.parts[AllocatorKind::framework];
  for (const Address address : framework.overlapping(range)) {
    const BlockParts::Entry* found = framework.find(address);
    if (found == nullptr || !found->value.is(BlockPart::pooled)) continue;
    end_block(space, AllocatorKind::framework, framework.find(framework.block_around(address).begin));
  }
  blocks.inner_segments.remove(range);
  const Bytes removed = stays_reserved ? 0 : blocks.segments.remove(range);
  if (removed != 0) changes_.add(of_segments(space, Change::reserve, -removed));
}

}  // namespace layermem::ledger
