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
  // Segments that a recording adopts are the first that it has.
  const bool adopts =
      std::ranges::any_of(
          trace.segments,
          [&](const StepTrace::Segment& each) { return each.space == space && each.made != 0 && is_adopted(each); }) &&
      std::ranges::none_of(trace.segments, [&](const auto& each) { return each.space == space && each.made == 0; });
  bool is_adopting = adopts;
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const StepTrace::Event& event = trace.events[i];
    if (event.kind != Change::use || event.space != space) continue;
    const StepTrace::Block& block = trace.blocks[event.block];
    Placement& placed = layout.blocks[event.block];
    if (event.bytes < 0) {
      placed.is_part |= -event.bytes != block.bytes;
      is_adopting = false;
      continue;
    }
    const StepTrace::Segment* segment = segments.around(block.address, i);
    if (segment != nullptr && !is_adopted(*segment)) is_adopting = false;
    placed = {kind_in(segment, block), segment == nullptr ? 0 : segment->use.stream, block.address, block.birth,
              i < start || (is_adopting && segment != nullptr)};
    ++parts[block.birth];
  }
  for (Placement& placed : layout.blocks) placed.is_part |= placed.birth != 0 && parts[placed.birth] > 1;

  Address adopted_to = 0;  // what is left of an adopted segment comes anew
  for (const StepTrace::Segment& segment : trace.segments) {
    if (segment.space != space || segment.use.pool != 0) continue;
    const bool is_first = adopts && is_adopted(segment) && segment.range.begin >= adopted_to;
    if (is_first) adopted_to = segment.range.end;
    if (is_first || segment.made == 0) layout.older.push_back(segment);
  }
  std::ranges::sort(layout.older, {}, [](const StepTrace::Segment& each) { return each.range.begin; });
  return layout;
}

std::vector<bool> emptyings_in(const StepTrace& trace, SpaceId space, Bytes room) {
  std::vector<bool> empties(trace.events.size());
  Bytes reserved = 0, before = 0;
  std::size_t first = SIZE_MAX;  // of the latest segments that were freed, until something else happens
  for (std::size_t i = 0; i < trace.events.size(); ++i) {
    const StepTrace::Event& event = trace.events[i];
    const bool is_reserve = event.kind == Change::reserve;
    if (event.space != space || (!is_reserve && event.kind != Change::use && event.kind != Change::failure)) continue;
    if (is_reserve && event.bytes < 0) {
      if (first == SIZE_MAX) std::tie(first, before) = std::pair(i, reserved);
      empties[first] = true;
    } else if (first != SIZE_MAX) {
      const bool is_retry = is_reserve ? before + event.bytes > room : event.kind == Change::failure;
      empties[std::exchange(first, SIZE_MAX)] = !is_retry;
    }
    // A job that goes on has had its cache emptied.
    if (event.kind == Change::failure) empties[i] = true;
    if (is_reserve) reserved += event.bytes;
  }
  return empties;
}

}  // namespace layermem::planning
