// Gives the parts of blocks their layers and roles, and writes that down as changes. A later event can show that an
// earlier one meant something else, so most of this corrects changes that are already written.
#pragma once

#include "ledger/block_parts.hpp"
#include "ledger/calls.hpp"
#include "ledger/changes.hpp"

namespace layermem::ledger {

struct Attribution {
  Calls calls{};
  Changes changes{};
  Position step_start = 0;
  Quality quality{};
  Time now = 0;  // of the latest event that had a time

  static Change use(SpaceId space, const BlockPart& part, Bytes bytes, CallSlot call) {
    return Change::of_block(space, part.layer, part.role, bytes, part.birth, call, part.site());
  }
  [[nodiscard]] CallSlot open_maker(const BlockPart& part) const {
    return calls.still_open(part.call, part.birth) ? part.call : no_call;
  }
  [[nodiscard]] bool may_be_workspace(const BlockPart& part) const {
    return !part.is(BlockPart::declared | BlockPart::hidden) && part.birth >= step_start && open_maker(part) != no_call;
  }

  [[gnu::always_inline]] void begin_use(SpaceId space, BlockPart& part, Bytes bytes, CallSlot call, SiteId site,
                                        std::uint8_t flags) {
    const OpenCall& maker = calls[call];
    const Role role = role_after(maker.phase);
    part = {bytes, site & 0x3fffU, changes.next(), maker.layer, site >> 14U, call, role, flags};
    changes.add(Change::of_block(space, maker.layer, role, bytes, part.birth, call, site));
  }
  /// What is freed within the call that made it was workspace.
  [[gnu::always_inline]] void end_use(SpaceId space, BlockPart& part) {
    if (may_be_workspace(part)) relabel(space, part, part.layer, Role::workspace);
    changes.add(use(space, part, -part.bytes, open_maker(part)));
  }

  // These hold from the part's birth, or from the last settling if that is later.

  void relabel(SpaceId space, BlockPart& part, LayerId layer, Role role);
  /// It is counted as a segment, or as a framework's block, instead.
  void hide(SpaceId space, BlockPart& part);
  void correct_since_birth(SpaceId space, const BlockPart& part, Change::Kind kind, Bytes bytes);
};

}  // namespace layermem::ledger
