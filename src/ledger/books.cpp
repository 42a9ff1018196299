#include "ledger/books.hpp"

#include <algorithm>
#include <utility>

namespace layermem::ledger {

template <class Visit>
void Books::for_each_piece(Visit&& visit) {
  for (std::size_t space = 0; space < spaces_.size(); ++space) {
    for (Pieces& pieces : spaces_[space].pieces.values) {
      pieces.for_each([&](Address /*address*/, Piece& piece) { visit(static_cast<SpaceId>(space), piece); });
    }
  }
}

// Calls

bool Books::enter(ThreadId thread, std::uint64_t token, LayerId layer, Phase phase) {
  const CallSlot slot =
      calls_.push({.token = token, .opened = changes_.next(), .thread = thread, .layer = layer, .phase = phase});
  if (slot == 0) return false;
  changes_.add({.bytes = static_cast<Bytes>(phase),
                .block = calls_[slot].parent,
                .layer = layer,
                .call = slot,
                .kind = Change::enter});
  return true;
}

void Books::exit(ThreadId thread, std::uint64_t token) {
  const CallSlot slot = calls_.find(token, thread);
  const ThreadId owner = calls_[slot].thread;
  if (slot == 0 || owner != thread) ++quality_.unbalanced_calls;
  if (slot == 0) return;
  for (; calls_.innermost(owner) != slot; ++quality_.unbalanced_calls) close_innermost(owner);
  close_innermost(owner);
}

void Books::end_thread(ThreadId thread) {
  for (; calls_.innermost(thread) != 0; ++quality_.unbalanced_calls) close_innermost(thread);
}

void Books::end_all_threads() {
  for (const OpenCall& call : calls_.slots()) end_thread(call.thread);
}

void Books::close_innermost(ThreadId thread) {
  const CallSlot slot = calls_.innermost(thread);
  if (calls_[slot].has_undecided) decide(slot);
  changes_.add({.call = slot, .kind = Change::exit});
  calls_.pop(thread);
}

// Roles

void Books::end_step() {
  for (std::size_t slot = 1; slot < calls_.slots().size(); ++slot) decide(static_cast<CallSlot>(slot));
  step_start_ = changes_.next();
}

void Books::leave_undecided() {
  if (calls_.threads_in_calls() == 0) return;
  for_each_piece([&](SpaceId space, Piece& piece) {
    if (!may_be_workspace(piece)) return;
    relabel(space, piece, piece.layer, Role::undecided);
    calls_[piece.call].has_undecided = true;
  });
}

void Books::decide(CallSlot slot) {
  if (!std::exchange(calls_[slot].has_undecided, false)) return;
  for_each_piece([&](SpaceId space, Piece& piece) {
    if (piece.role == Role::undecided && piece.call == slot && !piece.is(Piece::hidden)) {
      relabel(space, piece, piece.layer, role_after(calls_[slot].phase));
    }
  });
}

void Books::declare(SpaceId space, Range range, LayerId layer, Role role) {
  bool seen = false;
  Bytes moved = 0;
  std::vector<Change> gains;
  for (const Level level : {Level::framework, Level::system}) {
    Pieces& pieces = space_at(space).pieces[level];
    if (moved == range.size()) break;
    for (const Address address : pieces.cut_out(range)) {
      Piece& piece = pieces.at(address);
      if (piece.is(Piece::hidden)) continue;
      seen = true;
      moved += piece.bytes;
      if (!piece.is(Piece::declared)) {
        relabel(space, piece, layer, role);
        piece.set(Piece::declared);
      } else if (piece.layer != layer || piece.role != role) {
        changes_.add(use(space, piece, -piece.bytes, open_maker(piece)));
        piece.layer = layer;
        piece.role = role;
        piece.set(Piece::redeclared);
        gains.push_back(use(space, piece, piece.bytes, open_maker(piece)));
      }
    }
  }
  for (const Change& gain : gains) changes_.add(gain);
  if (!seen && range.size() != 0) ++quality_.unseen_declarations;
}

/// Holds from the piece's birth, or from the last settling if that is later.
void Books::relabel(SpaceId space, Piece& piece, LayerId layer, Role role) {
  if (piece.layer == layer && piece.role == role) return;
  const bool in_place = piece.birth > changes_.start() && !piece.is(Piece::corrected);
  if (!in_place) correct_since_birth(space, piece, Change::use, -piece.bytes);
  piece.layer = layer;
  piece.role = role;
  if (in_place) {
    changes_.at(piece.birth) = use(space, piece, piece.bytes, piece.call);
  } else {
    correct_since_birth(space, piece, Change::use, piece.bytes);
  }
}

void Books::correct_since_birth(SpaceId space, const Piece& piece, Change::Kind kind, Bytes bytes) {
  const Position position = std::max(piece.birth, changes_.start());
  const CallSlot call = position == piece.birth ? piece.call : open_maker(piece);
  changes_.correct(position, kind == Change::use ? use(space, piece, bytes, call) : of_segments(space, kind, bytes));
}

// Blocks

/// Returns false if it is the same block, which a second framework source names too.
bool Books::end_stale(Table table, Pieces::Entry* stale, Range range) {
  const bool same = table.level == Level::framework && table.pieces.block_around(range.begin) == range;
  if (same) return false;
  ++quality_.missed_frees;
  end_block(table.space, table.level, stale);
  return true;
}

void Books::free_rare(SpaceId space, Level level, Address address, Pieces::Entry* first) {
  std::map<Address, Address>& absorbed = spaces_[space].absorbed;
  if (first != nullptr && !first->value.is(Piece::interior)) {
    end_block(space, level, first);
  } else if (level == Level::framework && absorbed.contains(address)) {
    release(space, {address, absorbed.extract(address).mapped()}, false);
  } else {
    ++quality_.unknown_frees;
  }
}

void Books::unmap(SpaceId space, Range range) {
  Pieces& pieces = space_at(space).pieces[Level::system];
  for (const Address address : pieces.cut_out(range)) {
    end_piece(space, address, pieces.at(address));
    pieces.erase(pieces.find(address));
  }
  // What is left after the hole is a block of its own.
  if (Pieces::Entry* rest = pieces.find(range.end)) rest->value.clear(Piece::interior);
}

void Books::end_block(SpaceId space, Level level, Pieces::Entry* first) {
  Pieces& pieces = spaces_[space].pieces[level];
  for (Pieces::Entry* entry = first; entry != nullptr;) {
    const Address next = entry->address + entry->value.bytes;
    const bool continued = entry->value.is(Piece::continued);
    end_piece(space, entry->address, entry->value);
    pieces.erase(entry);
    entry = continued && pieces.continues_at(next) ? pieces.find(next) : nullptr;
  }
}

void Books::end_piece(SpaceId space, Address address, Piece& piece) {
  if (piece.is(Piece::backs_segment)) release(space, Range::of(address, piece.bytes), false);
  if (piece.is(Piece::hidden)) return;
  end_use(space, piece);
  if (piece.is(Piece::pooled)) changes_.add(of_segments(space, Change::pool, -piece.bytes));
}

// Questions

std::optional<LayerId> Books::owner_of(SpaceId space, Range range) {
  std::optional<LayerId> owner;
  Bytes counted = 0;
  for (const Level level : {Level::framework, Level::system}) {
    Pieces& pieces = space_at(space).pieces[level];
    for (const Address address : pieces.overlapping(range)) {
      const Piece& piece = pieces.at(address);
      if (piece.is(Piece::hidden)) continue;
      counted += range.within(Range::of(address, piece.bytes)).size();
      if (!owner) owner = piece.layer;
    }
    if (counted >= range.size()) return owner;
  }
  return std::nullopt;
}

Bytes Books::outside_framework(SpaceId space) {
  Bytes bytes = 0;
  space_at(space).pieces[Level::system].for_each(
      [&](Address /*address*/, const Piece& piece) { bytes += piece.is(Piece::hidden) ? 0 : piece.bytes; });
  return bytes;
}

std::size_t Books::piece_count() const {
  std::size_t count = 0;
  for (const Space& space : spaces_) {
    count += space.pieces[Level::system].size() + space.pieces[Level::framework].size();
  }
  return count;
}

std::vector<Change> Books::holdings() {
  std::vector<Change> held;
  for_each_piece([&](SpaceId space, const Piece& piece) {
    if (!piece.is(Piece::hidden)) held.push_back(use(space, piece, piece.bytes, 0));
  });
  return held;
}

}  // namespace layermem::ledger
