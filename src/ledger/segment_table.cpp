#include "ledger/segment_table.hpp"

#include <layermem/source.h>

namespace layermem::ledger {
namespace {

Change making_of(SpaceId space, Address begin, const StoredSegment& segment) {
  return Change::of_segment(space, begin, Range{begin, segment.end}.size(),
                            {segment.stream, segment.pool, segment.flags});
}

}  // namespace

void SegmentTable::add(SpaceId space, Range range, journal::SegmentUse use, Changes& changes) {
  const auto next = by_begin.lower_bound(range.begin);
  if (range.size() == 0 || around(range.begin) != nullptr || (next != by_begin.end() && next->first < range.end))
    return;
  changes.add(making_of(space, range.begin, by_begin[range.begin] = {range.end, use.stream, use.pool, use.flags}));
  if (use.pool != 0) private_bytes += range.size();
}

void SegmentTable::remove(SpaceId space, Range range, bool is_inner, Changes& changes) {
  auto it = by_begin.upper_bound(range.begin);
  if (around(range.begin) != nullptr) --it;
  while (range.size() != 0 && it != by_begin.end() && it->first < range.end) {
    const auto [begin, segment] = *it++;
    const bool is_cut = begin < range.begin || range.end < segment.end;
    if (is_inner && is_cut && (segment.flags & LAYERMEM_SEGMENT_EXPANDABLE) == 0) continue;
    Change loss = making_of(space, begin, segment);
    loss.bytes = -loss.bytes;
    changes.add(loss);
    by_begin.erase(begin);
    if (segment.pool != 0) private_bytes += loss.bytes;
    if (begin < range.begin) add(space, {begin, range.begin}, loss.segment_use(), changes);
    if (range.end < segment.end) add(space, {range.end, segment.end}, loss.segment_use(), changes);
  }
}

const StoredSegment* SegmentTable::around(Address address) const {
  const auto after = by_begin.upper_bound(address);
  return after != by_begin.begin() && std::prev(after)->second.end > address ? &std::prev(after)->second : nullptr;
}

void SegmentTable::list(SpaceId space, std::vector<Change>& changes) const {
  for (const auto& [begin, segment] : by_begin) changes.push_back(making_of(space, begin, segment));
}

void cancel_segments(std::vector<Change>& segments) {
  std::map<std::array<std::uint64_t, 6>, std::size_t> unmatched;
  for (std::size_t i = 0; i < segments.size(); ++i) {
    Change& change = segments[i];
    const auto [stream, pool, flags] = change.segment_use();
    const auto size = static_cast<std::uint64_t>(std::abs(change.bytes));
    const auto [other, is_new] = unmatched.try_emplace({change.space, change.begin(), size, stream, pool, flags}, i);
    if (is_new) continue;
    segments[other->second].bytes = change.bytes = 0;
    unmatched.erase(other);
  }
  const std::vector<Change> all = std::exchange(segments, {});
  for (const bool gains : {false, true}) {
    for (const Change& change : all) {
      if (change.bytes != 0 && (change.bytes > 0) == gains) segments.push_back(change);
    }
  }
}

}  // namespace layermem::ledger
