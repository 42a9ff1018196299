// The books in a checkpoint.
#include "ledger/books.hpp"
#include "support/figure_fields.hpp"
#include "support/variables.hpp"

#include <layermem/report.hpp>

namespace layermem::ledger {
namespace {

const std::vector<OpenCall>& checked_calls(const StoredBooks& stored, std::size_t layers) {
  const std::vector<OpenCall>& calls = stored.calls;
  const auto sound = [&](const OpenCall& call) {
    if (call.layer >= layers || call.parent >= calls.size()) return false;
    const OpenCall& parent = calls[call.parent];
    return call.parent == 0 || (parent.opened != 0 && parent.opened < call.opened && parent.thread == call.thread);
  };
  if (calls.empty() || calls.front().opened != 0 || !std::ranges::all_of(calls, sound)) throw Error("a broken call");
  return calls;
}

}  // namespace

Books::Books(const StoredBooks& stored, std::span<const StoredPieces> pieces, std::size_t layers,
             const Quality& quality)
    : calls_(checked_calls(stored, layers)),
      changes_(stored.next),
      step_start_(stored.step_start),
      quality_(quality),
      most_blocks_(stored.most_blocks != 0 ? stored.most_blocks : default_most_blocks) {
  const auto restore = [&](const std::vector<StoredPiece>& from, Pieces& into) {
    for (const auto& [address, piece] : from) {
      if (address == 0 || piece.layer >= layers || piece.call >= stored.calls.size() || !is_known(piece.role) ||
          piece.birth >= stored.next || piece.bytes < 0) {
        throw Error("a broken block");
      }
      into.insert(address).first->value = piece;
    }
  };
  for (const StoredSpace& from : stored.spaces) {
    Space& space = spaces_.emplace_back();
    space.pieces[Level::system].reserve(from.system.size());
    space.pieces[Level::framework].reserve(from.framework.size());
    restore(from.system, space.pieces[Level::system]);
    restore(from.framework, space.pieces[Level::framework]);
    space.segments.ends = from.segments;
    space.inner_segments.ends = from.inner_segments;
    space.absorbed = from.absorbed;
  }
  // They come in the order of their slots, which would crowd one end of a table that is still growing.
  const auto table_of = [&](const StoredPieces& some) -> Pieces& {
    if (some.space >= spaces_.size()) throw Error("a broken block");
    return spaces_[some.space].pieces[some.of_framework ? Level::framework : Level::system];
  };
  std::map<Pieces*, std::size_t> counts;
  for (const StoredPieces& some : pieces) counts[&table_of(some)] += some.pieces.size();
  for (const auto& [table, count] : counts) table->reserve(count);
  for (const StoredPieces& some : pieces) restore(some.pieces, table_of(some));
}

StoredBooks Books::store() {
  StoredBooks stored{{}, calls_.slots(), changes_.next(), step_start_, most_blocks_};
  for (Space& space : spaces_)
    stored.spaces.push_back({{}, {}, space.segments.ends, space.inner_segments.ends, space.absorbed});
  return stored;
}

void Books::store_pieces(const std::function<void(const StoredPieces&)>& take) {
  for (std::size_t space = 0; space < spaces_.size(); ++space) {
    for (const Level level : {Level::system, Level::framework}) {
      StoredPieces some{static_cast<SpaceId>(space), level == Level::framework};
      spaces_[space].pieces[level].for_each([&](Address address, const Piece& piece) {
        some.pieces.push_back({address, piece});
        if (some.pieces.size() < StoredPieces::most) return;
        take(some);
        some.pieces.clear();
      });
      if (!some.pieces.empty()) take(some);
    }
  }
}

}  // namespace layermem::ledger
