#include "ledger/attribution.hpp"

#include <algorithm>

namespace layermem::ledger {

void Attribution::relabel(SpaceId space, BlockPart& part, LayerId layer, Role role) {
  if (part.layer == layer && part.role == role) return;
  const bool in_place = part.birth > changes.start() && !part.is(BlockPart::corrected);
  if (!in_place) correct_since_birth(space, part, Change::use, -part.bytes);
  part.layer = layer;
  part.role = role;
  if (in_place) {
    changes.at(part.birth) = use(space, part, part.bytes, part.call);
  } else {
    correct_since_birth(space, part, Change::use, part.bytes);
  }
}

void Attribution::correct_since_birth(SpaceId space, const BlockPart& part, Change::Kind kind, Bytes bytes) {
  const Position position = std::max(part.birth, changes.start());
  const CallSlot call = position == part.birth ? part.call : open_maker(part);
  changes.correct(position,
                  kind == Change::use ? use(space, part, bytes, call) : Change::of_segments(kind, space, bytes));
}

void Attribution::hide(SpaceId space, BlockPart& part) {
  if (part.is(BlockPart::hidden)) return;
  if (part.is(BlockPart::redeclared)) {
    changes.add(use(space, part, -part.bytes, open_maker(part)));
  } else if (part.birth > changes.start() && !part.is(BlockPart::corrected)) {
    changes.at(part.birth).bytes = 0;
  } else {
    correct_since_birth(space, part, Change::use, -part.bytes);
  }
  part.set(BlockPart::hidden);
}

}  // namespace layermem::ledger
