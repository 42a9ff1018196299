// A model of PyTorch's CUDA caching allocator. docs/reference/allocator.md has its rules.
#pragma once

#include "analysis/step_trace.hpp"
#include "plan/allocator_settings.hpp"

#include <absl/container/btree_set.h>

#include <set>

namespace layermem::planning {

/// Segments are numbered as they are made. Of two equal free blocks, the one with the lower place is taken.
struct SegmentPlace {
  std::size_t segment = 0;
  Bytes offset = 0;

  auto operator<=>(const SegmentPlace&) const = default;
};

class CachingAllocator {
 public:
  using Place = SegmentPlace;

  /// More than any plan needs, and little enough to be added up.
  static constexpr Bytes unlimited = Bytes{1} << 60U;
  /// What the device has for it, and its own cap. The first may change between requests.
  Bytes room = unlimited, cap = unlimited;

  explicit CachingAllocator(const AllocatorSettings::Rules& rules) : rules_(rules) {}

  /// Nothing if it runs out of memory.
  std::optional<Place> allocate(Bytes bytes, std::uint32_t stream);
  void free(Place place);
  void empty_cache();
  /// Starts again from recorded segments, and the blocks that were asked for in them. Returns the blocks' places, with
  /// nothing for one that lies in no free part of a segment.
  std::vector<std::optional<Place>> adopt(std::span<const analysis::StepTrace::Segment> segments,
                                          std::span<const Range> blocks);

  [[nodiscard]] Bytes rounded(Bytes bytes) const;
  [[nodiscard]] Bytes reserved() const { return reserved_; }
  /// The most that was reserved since the last call.
  Bytes take_high() { return std::exchange(high_, reserved_); }
  [[nodiscard]] std::uint64_t retries() const { return retries_; }

 private:
  enum class Use : std::uint8_t { free, used, unmapped };
  struct Piece {
    Bytes bytes = 0;
    Use use{};
  };
  using Pieces = std::map<Place, Piece>;
  using At = Pieces::iterator;

  struct Pool {
    bool is_small = false;
    absl::btree_set<std::pair<Bytes, Place>> free{};
    std::set<Place> unmapped{};
  };
  struct Segment {
    Pool* pool;
    bool is_expandable;
  };

  Pool& pool_for(std::uint32_t stream, bool is_small);
  [[nodiscard]] const Segment& segment_of(Place place) const { return segments_[place.segment]; }
  [[nodiscard]] Bytes page_of(const Pool& pool) const;
  /// Within the same segment; else the end of the pieces.
  At after(At piece);
  At before(At piece);
  [[nodiscard]] bool is(At piece, Use use) const { return piece != pieces_.end() && piece->second.use == use; }

  void list(At piece, bool is_listed);
  At add_segment(Pool& pool, Bytes bytes, bool is_expandable);
  At split(At piece, Bytes bytes);
  At turn(At piece, Use use);
  void reserve(Bytes bytes);
  Place take(At piece, Bytes bytes);
  std::optional<Place> take_at(Place place, Bytes bytes, Bytes until_next);

  At best_fit(Pool& pool, Bytes bytes);
  At grow(Pool& pool, Bytes bytes);
  At expand(Pool& pool, Bytes bytes);
  At map(At piece, Bytes bytes);
  void unmap(At piece);
  void release(At piece);
  bool release_oversize(Pool& pool, Bytes bytes);

  AllocatorSettings::Rules rules_;
  std::map<std::pair<std::uint32_t, bool>, Pool> pools_;
  std::vector<Segment> segments_;
  Pieces pieces_;
  Bytes reserved_ = 0, high_ = 0;
  std::uint64_t retries_ = 0;
};

}  // namespace layermem::planning
