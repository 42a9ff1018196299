#include "plan/placement.hpp"

#include <layermem/source.h>

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace layermem::planning {
namespace {

using analysis::StepTrace, ledger::Change;

bool is_adopted(const StepTrace::Segment& segment) { return (segment.use.flags & LAYERMEM_SEGMENT_ADOPTED) != 0; }

/// The segments of one space, event by event.
class SegmentCursor {
 public:
  SegmentCursor(std::span<const StepTrace::Segment> segments, SpaceId space) : rest_(segments), space_(space) {}

  /// `event` never falls. Null if no segment has `address` then.
  const StepTrace::Segment* around(Address address, std::size_t event) {
    for (; !rest_.empty() && rest_.front().made <= event; rest_ = rest_.subspan(1)) {
      const StepTrace::Segment& segment = rest_.front();
      if (segment.space != space_) continue;
      by_begin_.erase(by_begin_.lower_bound(segment.range.begin), by_begin_.lower_bound(segment.range.end));
      by_begin_[segment.range.begin] = &segment;
    }
    const auto after = by_begin_.upper_bound(address);
    return after == by_begin_.begin() || std::prev(after)->second->range.end <= address ? nullptr
                                                                                        : std::prev(after)->second;
  }

 private:
  std::span<const StepTrace::Segment> rest_;
  SpaceId space_;
  std::map<Address, const StepTrace::Segment*> by_begin_;
};

/// A recording that starts late begins with the segments that it finds, and their blocks. Returns the event at which
/// something else happens to them, or 0 if it found none.
std::size_t end_of_adoption(const StepTrace& trace, SpaceId space) {
  const auto first = std::ranges::find(trace.segments, space, &StepTrace::Segment::space);
  if (first == trace.segments.end() || first->made == 0 || !is_adopted(*first)) return 0;
  const auto made = std::find_if(first, trace.segments.end(), [&](const StepTrace::Segment& each) {
    return each.space == space && !is_adopted(each);
  });
  const auto freed = std::find_if(trace.events.begin() + static_cast<std::ptrdiff_t>(first->made), trace.events.end(),
                                  [&](const StepTrace::Event& each) { return each.space == space && each.bytes < 0; });
  return std::min<std::size_t>(freed - trace.events.begin(), made == trace.segments.end() ? SIZE_MAX : made->made);
}

Placement::Kind kind_in(const StepTrace::Segment* segment, const StepTrace::Block& block) {
  if (block.birth == 0) return Placement::sum;
  if (segment == nullptr) return Placement::beside;
  return segment->use.pool == 0 ? Placement::served : Placement::held;
}

}  // namespace

StepLayout layout_of(const StepTrace& trace, SpaceId space) {
  StepLayout layout{std::vector<Placement>(trace.blocks.size())};
  SegmentCursor segments(trace.segments, space);
  absl::flat_hash_map<ledger::Position, std::size_t> parts;
  const std::size_t start = trace.instants.front().end;
  const std::size_t adoption = end_of_adoption(trace, space);
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const StepTrace::Event& event = trace.events[i];
    if (event.kind != Change::use || event.space != space) continue;
    const StepTrace::Block& block = trace.blocks[event.block];
    Placement& placed = layout.blocks[event.block];
    if (event.bytes < 0) {
      placed.is_part |= -event.bytes != block.bytes;
      continue;
    }
    const StepTrace::Segment* segment = segments.around(block.address, i);
    placed = {kind_in(segment, block), segment == nullptr ? 0 : segment->use.stream, block.address, block.birth,
              i < start || (i < adoption && segment != nullptr)};
    ++parts[block.birth];
  }
  for (Placement& placed : layout.blocks) placed.is_part |= placed.birth != 0 && parts[placed.birth] > 1;

  for (const StepTrace::Segment& segment : trace.segments) {
    const bool is_older = segment.made == 0 || (segment.made <= adoption && is_adopted(segment));
    if (segment.space == space && segment.use.pool == 0 && is_older) layout.older.push_back(segment);
  }
  std::ranges::sort(layout.older, {}, [](const StepTrace::Segment& each) { return each.range.begin; });
  return layout;
}

std::vector<bool> emptyings_in(const StepTrace& trace, SpaceId space, Bytes room) {
  std::vector<bool> empties(trace.events.size());
  Bytes reserved = 0, before = 0, grown = 0;
  std::size_t first = SIZE_MAX;  // of the segments that were freed since the latest block came or went
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const StepTrace::Event& event = trace.events[i];
    if (event.space != space) continue;
    if (event.kind == Change::reserve) {
      if (event.bytes < 0 && first == SIZE_MAX) {
        std::tie(first, before, grown) = std::tuple(i, reserved, 0);
        empties[first] = true;
      }
      grown += std::max<Bytes>(0, event.bytes);
      reserved += event.bytes;
    } else if (first != SIZE_MAX && (event.kind == Change::use || event.kind == Change::failure)) {
      // A cap is held against a whole segment, even where pages would do.
      const bool is_retry = event.kind == Change::failure ||
                            (grown != 0 && before + std::max(grown, event.bytes + (Bytes{2} << 20U)) > room);
      empties[std::exchange(first, SIZE_MAX)] = !is_retry;
    }
    // A job that goes on has had its cache emptied.
    if (event.kind == Change::failure) empties[i] = true;
  }
  return empties;
}

}  // namespace layermem::planning
