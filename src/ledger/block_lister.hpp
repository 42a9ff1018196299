// Lists the blocks that are live, or that were at an earlier moment.
#pragma once

#include "ledger/births.hpp"
#include "ledger/tally.hpp"
#include "model/sites.hpp"

namespace layermem::ledger {

/// The way back from the live blocks of a space to those of an earlier moment.
struct Rewind {
  Position newest = UINT64_MAX;  // the last birth before that moment
  std::vector<Change> undo{};    // of what has become of those blocks since

  /// Takes the changes of `space` that come after the moment: those after the first that `is_moment`, or with none,
  /// all.
  void follow(const Changes& changes, SpaceId space, const std::function<bool(const Change&)>& is_moment = {});
};

/// `most` is how many entries a list has before the one for the rest.
struct BlockLister {
  BlockTable& blocks;
  const Tally& tally;
  const SiteTable& sites;
  const Births& births;

  [[nodiscard]] BlockLists list(SpaceId space, Rewind rewind, std::size_t most) const;
  /// Sets their blocks.
  void list(SpaceId space, std::vector<Leak>& leaks, std::size_t most) const;
};

}  // namespace layermem::ledger
