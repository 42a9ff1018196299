// Where levels name the same memory: system blocks, a pool's segments, and a framework's blocks.
#include "ledger/books.hpp"

namespace layermem::ledger {
namespace {

/// A header and alignment explain only so much; a system block larger than that is carved up by the framework.
bool is_arena(Range system_block, Range framework_block) {
  return system_block.size() > 2 * framework_block.size() + 4096;
}

}  // namespace

void Books::hide(SpaceId space, Piece& piece) {
  if (piece.is(Piece::hidden)) return;
  if (piece.is(Piece::redeclared)) {
    changes_.add(use(space, piece, -piece.bytes, open_maker(piece)));
  } else if (piece.birth > changes_.start() && !piece.is(Piece::corrected)) {
    changes_.at(piece.birth).bytes = 0;
  } else {
    correct_since_birth(space, piece, Change::use, -piece.bytes);
  }
  piece.set(Piece::hidden);
}

/// Makes a piece reserved instead of used, from its birth until it is freed.
void Books::reserve(SpaceId space, Address address, Piece& piece) {
  const Bytes added = spaces_[space].segments.add(Range::of(address, piece.bytes));
  hide(space, piece);
  if (added == 0) return;
  correct_since_birth(space, piece, Change::reserve, added);
  piece.set(Piece::backs_segment);
}

/// For a framework's new block. Returns whether it lies in a segment.
bool Books::make_way(SpaceId space, Range range) {
  Space& books = spaces_[space];
  Pieces& system = books.pieces[Level::system];
  if (!books.segments.covers(range)) {
    // Declared bytes beside the block keep counting.
    std::vector<Address> below = system.overlapping(range);
    if (std::ranges::any_of(below, [&](Address at) { return system.at(at).is(Piece::declared); })) {
      below = system.cut_out(range);
    }
    for (const Address address : below) {
      const Range block = system.block_around(address);
      for (const Address part : system.overlapping(block)) {
        Piece& piece = system.at(part);
        if (piece.is(Piece::declared) && (part < range.begin || part >= range.end)) continue;
        is_arena(block, range) ? reserve(space, part, piece) : hide(space, piece);
      }
    }
    if (!books.segments.covers(range)) return false;
  }
  changes_.add(of_segments(space, Change::pool, range.size()));
  return true;
}

/// For a new system block. A pool may reserve addresses, report them, and only then commit them.
void Books::hide_within_segments(SpaceId space, Range range) {
  Pieces& system = spaces_[space].pieces[Level::system];
  for (const Range part : spaces_[space].segments.within(range)) {
    for (const Address address : system.cut_out(part)) hide(space, system.at(address));
  }
}

/// A pool may take its segment from an allocator that reports blocks itself, another pool included. The block makes
/// room for the pool's own, and only its free is still expected.
void Books::absorb_block_around(SpaceId space, Range segment) {
  Space& books = spaces_[space];
  Pieces& framework = books.pieces[Level::framework];
  const std::vector<Address> around = framework.overlapping(segment);
  if (around.size() != 1) return;
  Piece& piece = framework.at(around.front());
  const Range block = Range::of(around.front(), piece.bytes);
  if (block.begin > segment.begin || block.end < segment.end || piece.is(Piece::interior | Piece::continued)) return;
  if (piece.is(Piece::pooled)) changes_.add(of_segments(space, Change::pool, -piece.bytes));
  reserve(space, block.begin, piece);
  books.absorbed[block.begin] = piece.is(Piece::backs_segment) ? block.end : block.begin;
  framework.erase(framework.find(block.begin));
}

void Books::add_segment(SpaceId space, Range range) {
  Space& books = space_at(space);
  absorb_block_around(space, range);
  Pieces& system = books.pieces[Level::system];
  for (const Address address : system.cut_out(range)) reserve(space, address, system.at(address));
  if (books.segments.covers(range)) {
    books.inner_segments.add(range);
  } else {
    changes_.add(of_segments(space, Change::reserve, books.segments.add(range)));
  }

  Pieces& framework = books.pieces[Level::framework];
  for (const Address address : framework.overlapping(range)) {
    Piece& piece = framework.at(address);
    if (piece.is(Piece::pooled) || !books.segments.covers(Range::of(address, piece.bytes))) continue;
    piece.set(Piece::pooled);
    changes_.add(of_segments(space, Change::pool, piece.bytes));
  }
}

void Books::remove_segment(SpaceId space, Range range) {
  release(space, range, space_at(space).inner_segments.covers(range));
}

/// Neighbouring segments are not taken for one, since few pools can join them.
Hole Books::largest_hole(SpaceId space) {
  Space& books = space_at(space);
  Pieces& framework = books.pieces[Level::framework];
  Hole largest;
  for (const auto& [begin, end] : books.segments.ends) {
    Address from = begin;
    const Piece* before = nullptr;
    const auto reach = [&](Address to, const Piece* after) {
      if (to <= from || Range{from, to}.size() <= largest.bytes) return;
      largest = {Range{from, to}.size(), {}};
      for (const Piece* pin : {before, after}) {
        if (pin != nullptr) largest.pins.push_back(*pin);
      }
    };
    for (const Address address : framework.overlapping({begin, end})) {
      const Piece& piece = framework.at(address);
      reach(address, &piece);
      before = &piece;
      from = std::max(from, Range::of(address, piece.bytes).end);
    }
    reach(end, nullptr);
  }
  return largest;
}

/// What was reserved stays so, at its new address.
bool Books::move(SpaceId space, Address from, Address to) {
  Pieces& system = space_at(space).pieces[Level::system];
  if (system.find(from) == nullptr || system.continues_at(from)) return false;
  const Range block = system.block_around(from), target = Range::of(to, block.size());
  if (to == 0 || target.end < to || !system.overlapping(target).empty()) return false;
  for (const Address address : system.overlapping(block)) {
    const Piece piece = system.at(address);
    const Range moved = Range::of(to + (address - from), piece.bytes);
    system.erase(system.find(address));
    system.insert(moved.begin).first->value = piece;
    if (!piece.is(Piece::backs_segment)) continue;
    release(space, Range::of(address, piece.bytes), false);
    changes_.add(of_segments(space, Change::reserve, spaces_[space].segments.add(moved)));
  }
  hide_within_segments(space, target);
  return true;
}

/// Ends the blocks in `range`. Unless it stays reserved, by an outer pool or as a live system block, it is gone.
void Books::release(SpaceId space, Range range, bool stays_reserved) {
  Space& books = spaces_[space];
  Pieces& framework = books.pieces[Level::framework];
  for (const Address address : framework.overlapping(range)) {
    const Pieces::Entry* found = framework.find(address);
    if (found == nullptr || !found->value.is(Piece::pooled)) continue;
    end_block(space, Level::framework, framework.find(framework.block_around(address).begin));
  }
  books.inner_segments.remove(range);
  const Bytes removed = stays_reserved ? 0 : books.segments.remove(range);
  if (removed != 0) changes_.add(of_segments(space, Change::reserve, -removed));
}

}  // namespace layermem::ledger
