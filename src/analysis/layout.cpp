#include "analysis/layout.hpp"

#include "model/space.hpp"

#include <layermem/source.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

constexpr std::size_t most_holes = 8;
/// A smaller gap is only the rounding of the block before it.
constexpr Bytes least_hole = 512;

/// By address.
std::vector<Layout::Segment> segments_at(const StepTrace& trace, std::optional<SpaceId> space, std::size_t events) {
  std::vector<StepTrace::Segment> live;
  std::ranges::copy_if(trace.segments, std::back_inserter(live), [&](const StepTrace::Segment& segment) {
    return segment.space == space && segment.made < events && events <= segment.freed;
  });
  std::ranges::sort(live, {}, [](const StepTrace::Segment& segment) { return segment.range.begin; });
  std::vector<Layout::Segment> joined;
  for (const StepTrace::Segment& segment : live) {
    if (!joined.empty() && joined.back().range.end == segment.range.begin &&
        (joined.back().use.flags & segment.use.flags & LAYERMEM_SEGMENT_EXPANDABLE) != 0) {
      joined.back().range.end = segment.range.end;
    } else {
      joined.push_back({segment.range, segment.use});
    }
  }
  return joined;
}

/// Gives each segment one piece for each of its blocks. Returns whether those are all that the segments hold.
bool place_blocks(std::vector<Layout::Segment>& segments, const StepTrace& trace, std::optional<SpaceId> space,
                  std::size_t events) {
  std::vector<Bytes> held(trace.blocks.size());
  Bytes unplaced = 0;
  for (const StepTrace::Event& event : std::span(trace.events).first(events)) {
    if (event.space == space && event.kind == ledger::Change::use) held[event.block] += event.bytes;
    if (event.space == space && event.kind == ledger::Change::pool) unplaced += event.bytes;
  }
  std::vector<std::pair<Address, std::size_t>> placed;
  for (std::size_t i = 0; i < held.size(); ++i) {
    if (held[i] > 0 && trace.blocks[i].address != 0) placed.emplace_back(trace.blocks[i].address, i);
  }
  std::ranges::sort(placed);
  auto segment = segments.begin();
  for (const auto& [address, block] : placed) {
    while (segment != segments.end() && segment->range.end <= address) ++segment;
    if (segment == segments.end() || address < segment->range.begin) continue;
    Bytes offset = Range{segment->range.begin, address}.size();
    // The parts of one block share its address.
    if (!segment->pieces.empty())
      offset = std::max(offset, segment->pieces.back().offset + segment->pieces.back().span);
    segment->pieces.push_back({offset, held[block], held[block], block});
    unplaced -= held[block];
  }
  return unplaced <= 0;
}

void add_holes(std::vector<Layout::Hole>& holes, const Layout::Segment& segment, std::size_t place) {
  Layout::Hole hole{place};
  const auto reach = [&](Bytes offset) {
    hole.bytes = offset - hole.offset;
    if (hole.bytes >= least_hole) holes.push_back(hole);
  };
  for (const Layout::Piece& piece : segment.pieces) {
    hole.pins.push_back(piece);
    reach(piece.offset);
    hole = {place, piece.offset + piece.span, 0, {piece}};
  }
  reach(segment.range.size());
}

std::vector<Layout::Piece> with_small_ones_joined(const std::vector<Layout::Piece>& pieces, Bytes small) {
  std::vector<Layout::Piece> joined;
  Bytes largest = 0;  // in the last
  for (const Layout::Piece& piece : pieces) {
    if (joined.empty() || piece.offset + piece.span - joined.back().offset > small) {
      joined.push_back(piece);
      largest = piece.bytes;
      continue;
    }
    Layout::Piece& last = joined.back();
    last.span = piece.offset + piece.span - last.offset;
    last.bytes += piece.bytes;
    ++last.count;
    if (piece.bytes > largest) std::tie(largest, last.block) = std::pair(piece.bytes, piece.block);
  }
  return joined;
}

}  // namespace

std::optional<Layout> layout_at(const StepTrace& trace, const std::string& space, std::size_t events,
                                std::size_t resolution) {
  const std::optional<SpaceId> id = model::Space::of(space).id();
  Layout layout{segments_at(trace, id, events), {}};
  if (layout.segments.empty() || !place_blocks(layout.segments, trace, id, events)) return std::nullopt;
  std::ranges::stable_sort(layout.segments, std::greater(), [](const auto& segment) { return segment.range.size(); });
  for (std::size_t i = 0; i < layout.segments.size(); ++i) {
    Layout::Segment& segment = layout.segments[i];
    if (__builtin_add_overflow(layout.reserved_bytes, segment.range.size(), &layout.reserved_bytes))
      return std::nullopt;
    segment.free_bytes = segment.range.size();
    for (const Layout::Piece& piece : segment.pieces) segment.free_bytes -= piece.bytes;
    if (segment.use.pool != 0) continue;
    layout.free_bytes += segment.free_bytes;
    if (segment.pieces.empty()) layout.empty_bytes += segment.free_bytes;
    add_holes(layout.holes, segment, i);
  }
  std::ranges::stable_sort(layout.holes, std::greater(), &Layout::Hole::bytes);
  layout.holes.resize(std::min(layout.holes.size(), most_holes));
  for (Layout::Segment& segment : layout.segments)
    segment.pieces = with_small_ones_joined(segment.pieces, layout.reserved_bytes / static_cast<Bytes>(resolution));
  return layout;
}

}  // namespace layermem::analysis
