// Where the blocks of one moment lie in a pool's segments, and the holes between them.
#pragma once

#include "analysis/step_trace.hpp"

namespace layermem::analysis {

struct Layout {
  /// A block, or small ones that lie close together. Those are named after the largest.
  struct Piece {
    Bytes offset = 0, span = 0, bytes = 0;
    std::size_t block = 0;  // in the trace
    std::size_t count = 1;
  };

  /// The pages of an expandable segment that touch are one.
  struct Segment {
    Range range{};
    journal::SegmentUse use{};
    Bytes free_bytes = 0;
    std::vector<Piece> pieces{};
  };

  struct Hole {
    std::size_t segment = 0;
    Bytes offset = 0, bytes = 0;
    std::vector<Piece> pins{};  // the blocks at its ends
  };

  std::vector<Segment> segments;  // the largest first
  std::vector<Hole> holes;        // the few largest, outside private pools
  Bytes reserved_bytes = 0;
  Bytes free_bytes = 0;   // outside private pools
  Bytes empty_bytes = 0;  // of those, in segments with no block
};

/// After the first `events`. Blocks under one part in `resolution` of all segments are joined. Nothing if there is no
/// segment, or if the step lacks the place of some block.
std::optional<Layout> layout_at(const StepTrace& trace, const std::string& space, std::size_t events,
                                std::size_t resolution);

}  // namespace layermem::analysis
