// Most traces start late, or have lost their start, so what was there before them is found from the end.
#include "import/snapshot.hpp"
#include "ledger/block_parts.hpp"

#include <layermem/source.h>
#include <layermem/report.hpp>

#include <absl/container/btree_map.h>
#include <absl/strings/str_format.h>

namespace layermem::importing {
namespace {

using Segments = absl::btree_map<Address, Entry>;

/// A block of no bytes still has its address to itself.
Range room_of(const Entry& entry) { return Range::of(entry.address, std::max<Bytes>(entry.bytes, 1)); }

Range room_of(const Entry* entry) { return room_of(*entry); }

/// The last that has a part of `range`.
auto last_within(auto& entries, Range range) {
  const auto after = entries.lower_bound(range.end);
  if (after == entries.begin() || room_of(std::prev(after)->second).end <= range.begin) return entries.end();
  return std::prev(after);
}

bool are_one_segment(const Entry& first, const Entry& second) {
  return first.range().end == second.address && (first.use.flags & second.use.flags & LAYERMEM_SEGMENT_EXPANDABLE) != 0;
}

class Rewinder {
 public:
  explicit Rewinder(int device) : device_(device) {}

  void rewind(Device& device) {
    for (const Entry& segment : device.segments) add_segment(segment, "overlaps another");
    for (Entry& block : device.blocks) blocks_[block.address] = &block;
    std::for_each(device.trace.rbegin(), device.trace.rend(), [&](Entry& entry) { undo(entry); });

    // With context="alloc", a free repeats its block's stack.
    const bool repeats = has_repeated_stack_ && !has_other_stack_;
    std::vector<Entry> blocks;
    blocks.reserve(blocks_.size());
    for (const auto& [address, block] : blocks_) {
      blocks.push_back(*block);
      if (block->action == Entry::free && !repeats) blocks.back().stack = {};
    }
    device.blocks = std::move(blocks);
    for (Entry& entry : device.trace) {
      if (entry.action == Entry::free && !has_other_stack_) entry.stack = {};
    }
    device.segments.clear();
    for (const auto& [address, segment] : segments_) device.segments.push_back(segment);
  }

 private:
  [[noreturn]] void refuse(const char* noun, const Entry& entry, const char* what) const {
    throw Error(absl::StrFormat("it contradicts itself: the %s of %d bytes at %#x on device %d %s", noun, entry.bytes,
                                entry.address, device_, what));
  }

  void undo(Entry& entry) {
    switch (entry.action) {
      case Entry::alloc:
        return remove_block(entry);
      case Entry::free:
        return add_block(entry);
      case Entry::segment_alloc:
        return remove_segment(entry);
      case Entry::segment_free:
        return add_segment(entry, "is freed, but is there afterwards");
      case Entry::failure:
        return;
    }
  }

  void add_block(Entry& block) {
    const Range room = room_of(block);
    if (last_within(blocks_, room) != blocks_.end()) refuse("block", block, "is freed twice, or overlaps another");
    const auto segment = segment_around(room);
    if (segment == segments_.end()) refuse("block", block, "lies in no segment");
    block.use = segment->second.use;
    blocks_[block.address] = &block;
  }

  void remove_block(Entry& made) {
    const auto found = blocks_.find(made.address);
    if (found == blocks_.end()) refuse("block", made, "is allocated, but is neither freed nor there afterwards");
    Entry& later = *found->second;
    if (later.action == Entry::free && later.stack != 0)
      (later.stack == made.stack ? has_repeated_stack_ : has_other_stack_) = true;
    blocks_.erase(found);
    add_block(made);
    blocks_.erase(made.address);
    // A free may have the rounded size.
    later.bytes = made.bytes;
  }

  Segments::iterator segment_around(Range range) {
    const auto found = last_within(segments_, range);
    return found != segments_.end() && range.within(found->second.range()) == range ? found : segments_.end();
  }

  void add_segment(Entry segment, const char* if_taken) {
    if (last_within(segments_, segment.range()) != segments_.end()) refuse("segment", segment, if_taken);
    reserved_ += segment.bytes;
    if (reserved_ > static_cast<Bytes>(ledger::largest_block)) refuse("segment", segment, "makes more than 256 TiB");
    if (const auto next = segments_.find(segment.range().end);
        next != segments_.end() && are_one_segment(segment, next->second)) {
      segment.bytes += next->second.bytes;
      segment.use = next->second.use;
      segments_.erase(next);
    }
    const auto before = last_within(segments_, {0, segment.address});
    if (before != segments_.end() && are_one_segment(before->second, segment)) {
      before->second.bytes += segment.bytes;
    } else {
      segments_[segment.address] = segment;
    }
  }

  /// The dump knows more of a segment than its event does.
  void remove_segment(Entry& made) {
    const Range range = made.range();
    const auto found = segment_around(range);
    if (found == segments_.end()) refuse("segment", made, "is allocated, but is neither freed nor there afterwards");
    if (last_within(blocks_, range) != blocks_.end()) refuse("segment", made, "has a block that is older than it");
    reserved_ -= made.bytes;
    Entry rest = found->second;
    segments_.erase(found);
    if (rest.action != Entry::segment_free) made.use = rest.use;
    for (const Range part : {Range{rest.address, range.begin}, Range{range.end, rest.range().end}}) {
      rest.address = part.begin;
      rest.bytes = part.size();
      if (rest.bytes != 0) segments_[part.begin] = rest;
    }
  }

  int device_;
  Segments segments_;
  absl::btree_map<Address, Entry*> blocks_;  // each is its free, or else the block at the dump
  Bytes reserved_ = 0;
  bool has_repeated_stack_ = false, has_other_stack_ = false;  // among the frees
};

}  // namespace

void rewind(Device& device, int index) { Rewinder(index).rewind(device); }

}  // namespace layermem::importing
