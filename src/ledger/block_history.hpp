// Gives figures their lists of blocks: at each space's peak, at failures, in leaks, and now.
//
// A job that leaks has a new peak in every step, and listing visits every block. So a peak is only remembered, as a
// Rewind, until somebody asks or that grows as large as the table.
#pragma once

#include "ledger/block_lister.hpp"

namespace layermem::ledger {

class BlockHistory {
 public:
  /// Call these two around giving the tally a closed batch of changes.
  void before_batch(const BlockLister& lister, Payloads& payloads);
  void after_batch(const BlockLister& lister, Tally& tally, Births& births);

  /// Brings the tally's `blocks_at_peak` up to date.
  void list_peaks(const BlockLister& lister, Tally& tally);
  /// For the tally's figures.
  static void list_live(const BlockLister& lister, RankFigures& figures);

 private:
  struct SpaceHistory {
    Bytes live_before = 0, peak_before = 0;
    std::optional<Rewind> to_peak{};  // until it is listed
  };
  std::vector<SpaceHistory> spaces_;  // as in the tally
};

}  // namespace layermem::ledger
