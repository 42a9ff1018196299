// Who holds each live block, and in what role: the rules of docs/accounting.md. Events go in, and changes come out.
#pragma once

#include "ledger/block_parts.hpp"
#include "ledger/calls.hpp"
#include "ledger/changes.hpp"

#include <functional>
#include <optional>
#include <tuple>
#include <vector>

namespace layermem::ledger {

/// `system` is malloc, mmap or a driver; a `framework` allocator lies above it.
enum class AllocatorKind : std::uint8_t { system, framework };

struct StoredPart {
  using RawOnWire = void;
  Address address = 0;
  BlockPart part;
};

/// Some of the parts of one table.
struct StoredParts {
  static constexpr std::size_t most = 2048;
  SpaceId space = 0;
  bool of_framework = false;
  std::vector<StoredPart> parts{};
};
inline auto fields(StoredParts& v) { return std::tie(v.space, v.of_framework, v.parts); }

struct StoredSpace {
  std::vector<StoredPart> system, framework;  // only in formats 1 and 2
  std::map<Address, Address> segments, inner_segments, absorbed;
};
inline auto fields(StoredSpace& v) { return std::tie(v.system, v.framework, v.segments, v.inner_segments, v.absorbed); }

/// The block table between two settlings.
struct StoredBlockTable {
  std::vector<StoredSpace> spaces;
  std::vector<OpenCall> calls;
  Position next = 0, step_start = 0;
  std::uint64_t most_blocks = 0;
};
inline auto fields(StoredBlockTable& v) { return std::tie(v.spaces, v.calls, v.next, v.step_start, v.most_blocks); }

/// The largest free stretch of a space's segments, and the blocks at its ends.
struct Hole {
  Bytes bytes = 0;
  std::vector<BlockPart> pins;
};

class BlockTable {
 public:
  explicit BlockTable(std::uint64_t most_blocks) : most_blocks_(most_blocks) {}
  /// Throws Error if `stored` contradicts itself or names a layer beyond `layers`.
  BlockTable(const StoredBlockTable& stored, std::span<const StoredParts> parts, std::size_t layers,
             const Quality& quality);
  /// Without the parts, which come a few at a time so that they are never all copied.
  StoredBlockTable store();
  void store_parts(const std::function<void(const StoredParts&)>& take);

  Changes& changes() { return changes_; }
  [[nodiscard]] const Calls& calls() const { return calls_; }
  Quality& quality() { return quality_; }
  [[nodiscard]] const Quality& quality() const { return quality_; }

  /// False if too many calls are open.
  bool enter(ThreadId thread, std::uint64_t token, LayerId layer, Phase phase);
  void exit(ThreadId thread, std::uint64_t token);
  /// Closes the calls that a thread, or every thread, has left open.
  void end_thread(ThreadId thread);
  void end_all_threads();

  /// The blocks of one kind of allocator in one space. It is valid until another space is first named.
  struct Table {
    SpaceId space;
    AllocatorKind allocator;
    BlockParts& parts;
    const RangeSet& segments;
  };
  Table table(SpaceId space, AllocatorKind allocator) {
    return {space, allocator, space_at(space).parts[allocator], space_at(space).segments};
  }

  [[nodiscard]] std::uint64_t most_blocks() const { return most_blocks_; }
  /// Past the limit there is a reserve for large blocks, which decide the peak.
  [[nodiscard]] bool has_room(const Table& table, std::uint64_t bytes) const {
    const std::size_t count = table.parts.size();
    return count < most_blocks_ || (bytes >= large_block && count < most_blocks_ + most_blocks_ / 16);
  }
  static constexpr std::uint64_t large_block = 1U << 20U;

  /// `range` does not start at 0.
  void allocate(Table table, Range range, CallSlot call);
  void free(Table table, Address address);
  void unmap(SpaceId space, Range range);
  /// Returns false unless `from` starts a system block, and there is room for it at `to`.
  bool move(SpaceId space, Address from, Address to);
  void add_segment(SpaceId space, Range range);
  void remove_segment(SpaceId space, Range range);
  void declare(SpaceId space, Range range, LayerId layer, Role role);

  /// From here on nothing that is live can turn out to be workspace.
  void end_step();
  /// For settling in the middle of a step: marks what may still turn out to be workspace.
  void leave_undecided();

  /// The owner of the first byte of `range`, if every byte of it is counted.
  std::optional<LayerId> owner_of(SpaceId space, Range range);
  /// The sum of the system blocks that are counted as themselves.
  Bytes outside_framework(SpaceId space);
  Hole largest_hole(SpaceId space);
  [[nodiscard]] std::size_t part_count() const;
  /// A change for each part that is counted.
  std::vector<Change> holdings();

 private:
  struct Space {
    EnumArray<AllocatorKind, BlockParts, 2> parts;
    RangeSet segments;
    RangeSet inner_segments;  // reported in memory that is reserved anyway, and that stays so when they are freed
    std::map<Address, Address> absorbed;  // framework blocks that turned out to be segments, and what each reserves
  };

  Space& space_at(SpaceId space) {
    if (space >= spaces_.size()) [[unlikely]] {
      spaces_.resize(space + 1);
    }
    return spaces_[space];
  }
  template <class Visit>
  void for_each_part(Visit&& visit);

  [[nodiscard]] CallSlot open_maker(const BlockPart& part) const {
    return calls_.still_open(part.call, part.birth) ? part.call : 0;
  }
  [[nodiscard]] bool may_be_workspace(const BlockPart& part) const {
    return !part.is(BlockPart::declared | BlockPart::hidden) && part.birth >= step_start_ && open_maker(part) != 0;
  }

  void close_innermost(ThreadId thread);
  [[gnu::noinline]] void decide(CallSlot slot);
  void relabel(SpaceId space, BlockPart& part, LayerId layer, Role role);
  void correct_since_birth(SpaceId space, const BlockPart& part, Change::Kind kind, Bytes bytes);
  void hide(SpaceId space, BlockPart& part);
  void reserve(SpaceId space, Address address, BlockPart& part);
  void hide_within_segments(SpaceId space, Range range);
  void absorb_block_around(SpaceId space, Range segment);
  void release(SpaceId space, Range range, bool stays_reserved);
  bool end_stale(Table table, BlockParts::Entry* stale, Range range);
  [[nodiscard]] bool make_way(SpaceId space, Range range);
  void free_rare(SpaceId space, AllocatorKind allocator, Address address, BlockParts::Entry* first);
  void end_use(SpaceId space, BlockPart& part);
  void end_block(SpaceId space, AllocatorKind allocator, BlockParts::Entry* first);
  void end_part(SpaceId space, Address address, BlockPart& part);

  std::vector<Space> spaces_;
  Calls calls_;
  Changes changes_;
  Position step_start_ = 0;
  Quality quality_;
  std::uint64_t most_blocks_;
};

inline Change use(SpaceId space, const BlockPart& part, Bytes bytes, CallSlot call) {
  return {bytes, part.birth, part.layer, space, call, Change::use, part.role};
}

inline Change of_segments(SpaceId space, Change::Kind kind, Bytes bytes) {
  return {.bytes = bytes, .space = space, .kind = kind};
}

// Nearly every event is one of these two, so they are inlined into the ledger's loop.

[[gnu::always_inline]] inline void BlockTable::allocate(Table table, Range range, CallSlot call) {
  const auto [space, allocator, parts, segments] = table;
  auto [entry, is_new] = parts.insert(range.begin);
  if (!is_new) [[unlikely]] {
    if (!end_stale(table, entry, range)) return;
    entry = parts.insert(range.begin).first;
  }
  const bool pooled = allocator == AllocatorKind::framework && make_way(space, range);
  const OpenCall& maker = calls_[call];
  BlockPart& part = entry->value;
  part.bytes = range.size();
  part.birth = changes_.next();
  part.layer = maker.layer;
  part.call = call;
  part.role = role_after(maker.phase);
  part.flags = pooled ? BlockPart::pooled : BlockPart::Flag{};
  changes_.add(use(space, part, part.bytes, call));
  if (allocator == AllocatorKind::system && !segments.ends.empty()) hide_within_segments(space, range);
}

[[gnu::always_inline]] inline void BlockTable::free(Table table, Address address) {
  const auto [space, allocator, parts, segments] = table;
  BlockParts::Entry* entry = parts.find(address);
  if (entry == nullptr || entry->value.flags != 0) [[unlikely]] {
    free_rare(space, allocator, address, entry);
    return;
  }
  end_use(space, entry->value);
  parts.erase(entry);
}

[[gnu::always_inline]] inline void BlockTable::end_use(SpaceId space, BlockPart& part) {
  if (may_be_workspace(part)) relabel(space, part, part.layer, Role::workspace);
  changes_.add(use(space, part, -part.bytes, open_maker(part)));
}

}  // namespace layermem::ledger
