// The books in a checkpoint.
#include "ledger/books.hpp"
#include "support/figure_fields.hpp"
#include "support/variables.hpp"

#include <layermem/report.hpp>

namespace layermem::ledger {
namespace {

std::vector<StoredPiece> store_pieces(Pieces& pieces) {
  std::vector<StoredPiece> stored;
  stored.reserve(pieces.size());
  pieces.for_each([&](Address address, const Piece& piece) { stored.push_back({address, piece}); });
  return stored;
}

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

Books::Books(const StoredBooks& stored, std::size_t layers, const Quality& quality)
    : calls_(checked_calls(stored, layers)),
      changes_(stored.next),
      step_start_(stored.step_start),
      quality_(quality),
      most_blocks_(stored.most_blocks != 0 ? stored.most_blocks : default_most_blocks) {
  const auto restore = [&](const std::vector<StoredPiece>& from, Pieces& into) {
    into.reserve(from.size());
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
    restore(from.system, space.pieces[Level::system]);
    restore(from.framework, space.pieces[Level::framework]);
    space.segments.ends = from.segments;
    space.inner_segments.ends = from.inner_segments;
    space.absorbed = from.absorbed;
  }
}

StoredBooks Books::store() {
  StoredBooks stored{{}, calls_.slots(), changes_.next(), step_start_, most_blocks_};
  for (Space& space : spaces_) {
    stored.spaces.push_back({store_pieces(space.pieces[Level::system]), store_pieces(space.pieces[Level::framework]),
                             space.segments.ends, space.inner_segments.ends, space.absorbed});
  }
  return stored;
}

}  // namespace layermem::ledger
