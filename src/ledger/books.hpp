// Who holds each live block, and in what role: the rules of docs/accounting.md. Events go in, and changes come out.
#pragma once

#include "ledger/calls.hpp"
#include "ledger/changes.hpp"
#include "ledger/pieces.hpp"

#include <functional>
#include <optional>
#include <tuple>
#include <vector>

namespace layermem::ledger {

/// `system` is malloc, mmap or a driver; a `framework` allocator lies above it.
enum class Level : std::uint8_t { system, framework };

struct StoredPiece {
  using RawOnWire = void;
  Address address = 0;
  Piece piece;
};

/// Some of the pieces of one table.
struct StoredPieces {
  static constexpr std::size_t most = 2048;
  SpaceId space = 0;
  bool of_framework = false;
  std::vector<StoredPiece> pieces{};
};
inline auto fields(StoredPieces& v) { return std::tie(v.space, v.of_framework, v.pieces); }

struct StoredSpace {
  std::vector<StoredPiece> system, framework;  // only in formats 1 and 2
  std::map<Address, Address> segments, inner_segments, absorbed;
};
inline auto fields(StoredSpace& v) { return std::tie(v.system, v.framework, v.segments, v.inner_segments, v.absorbed); }

/// The books between two settlings.
struct StoredBooks {
  std::vector<StoredSpace> spaces;
  std::vector<OpenCall> calls;
  Position next = 0, step_start = 0;
  std::uint64_t most_blocks = 0;
};
inline auto fields(StoredBooks& v) { return std::tie(v.spaces, v.calls, v.next, v.step_start, v.most_blocks); }

/// The largest free stretch of a space's segments, and the blocks at its ends.
struct Hole {
  Bytes bytes = 0;
  std::vector<Piece> pins;
};

class Books {
 public:
  explicit Books(std::uint64_t most_blocks) : most_blocks_(most_blocks) {}
  /// Throws Error if `stored` contradicts itself or names a layer beyond `layers`.
  Books(const StoredBooks& stored, std::span<const StoredPieces> pieces, std::size_t layers, const Quality& quality);
  /// Without the pieces, which come a few at a time so that they are never all copied.
  StoredBooks store();
  void store_pieces(const std::function<void(const StoredPieces&)>& take);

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

  /// The blocks of one level in one space. It is valid until another space is first named.
  struct Table {
    SpaceId space;
    Level level;
    Pieces& pieces;
    const RangeSet& segments;
  };
  Table table(SpaceId space, Level level) {
    return {space, level, space_at(space).pieces[level], space_at(space).segments};
  }

  [[nodiscard]] std::uint64_t most_blocks() const { return most_blocks_; }
  /// Past the limit there is a reserve for large blocks, which decide the peak.
  [[nodiscard]] bool has_room(const Table& table, std::uint64_t bytes) const {
    const std::size_t count = table.pieces.size();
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
  [[nodiscard]] std::size_t piece_count() const;
  /// A change for each piece that is counted.
  std::vector<Change> holdings();

 private:
  struct Space {
    EnumArray<Level, Pieces, 2> pieces;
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
  void for_each_piece(Visit&& visit);

  [[nodiscard]] CallSlot open_maker(const Piece& piece) const {
    return calls_.still_open(piece.call, piece.birth) ? piece.call : 0;
  }
  [[nodiscard]] bool may_be_workspace(const Piece& piece) const {
    return !piece.is(Piece::declared | Piece::hidden) && piece.birth >= step_start_ && open_maker(piece) != 0;
  }

  void close_innermost(ThreadId thread);
  [[gnu::noinline]] void decide(CallSlot slot);
  void relabel(SpaceId space, Piece& piece, LayerId layer, Role role);
  void correct_since_birth(SpaceId space, const Piece& piece, Change::Kind kind, Bytes bytes);
  void hide(SpaceId space, Piece& piece);
  void reserve(SpaceId space, Address address, Piece& piece);
  void hide_within_segments(SpaceId space, Range range);
  void absorb_block_around(SpaceId space, Range segment);
  void release(SpaceId space, Range range, bool stays_reserved);
  bool end_stale(Table table, Pieces::Entry* stale, Range range);
  [[nodiscard]] bool make_way(SpaceId space, Range range);
  void free_rare(SpaceId space, Level level, Address address, Pieces::Entry* first);
  void end_use(SpaceId space, Piece& piece);
  void end_block(SpaceId space, Level level, Pieces::Entry* first);
  void end_piece(SpaceId space, Address address, Piece& piece);

  std::vector<Space> spaces_;
  Calls calls_;
  Changes changes_;
  Position step_start_ = 0;
  Quality quality_;
  std::uint64_t most_blocks_;
};

inline Change use(SpaceId space, const Piece& piece, Bytes bytes, CallSlot call) {
  return {bytes, piece.birth, piece.layer, space, call, Change::use, piece.role};
}

inline Change of_segments(SpaceId space, Change::Kind kind, Bytes bytes) {
  return {.bytes = bytes, .space = space, .kind = kind};
}

// Nearly every event is one of these two, so they are inlined into the ledger's loop.

[[gnu::always_inline]] inline void Books::allocate(Table table, Range range, CallSlot call) {
  const auto [space, level, pieces, segments] = table;
  auto [entry, is_new] = pieces.insert(range.begin);
  if (!is_new) [[unlikely]] {
    if (!end_stale(table, entry, range)) return;
    entry = pieces.insert(range.begin).first;
  }
  const bool pooled = level == Level::framework && make_way(space, range);
  const OpenCall& maker = calls_[call];
  Piece& piece = entry->value;
  piece.bytes = range.size();
  piece.birth = changes_.next();
  piece.layer = maker.layer;
  piece.call = call;
  piece.role = role_after(maker.phase);
  piece.flags = pooled ? Piece::pooled : Piece::Flag{};
  changes_.add(use(space, piece, piece.bytes, call));
  if (level == Level::system && !segments.ends.empty()) hide_within_segments(space, range);
}

[[gnu::always_inline]] inline void Books::free(Table table, Address address) {
  const auto [space, level, pieces, segments] = table;
  Pieces::Entry* entry = pieces.find(address);
  if (entry == nullptr || entry->value.flags != 0) [[unlikely]] {
    free_rare(space, level, address, entry);
    return;
  }
  end_use(space, entry->value);
  pieces.erase(entry);
}

[[gnu::always_inline]] inline void Books::end_use(SpaceId space, Piece& piece) {
  if (may_be_workspace(piece)) relabel(space, piece, piece.layer, Role::workspace);
  changes_.add(use(space, piece, -piece.bytes, open_maker(piece)));
}

}  // namespace layermem::ledger
