#pragma once

#include "ledger/ledger.hpp"

namespace layermem::profile {

/// Throws Error for figures that no ledger could have made, so that analysis and rendering can trust the rest.
void check(const ledger::SavedState& state);
void check(const LayerFigures& layer);
/// For figures with only some of their layers, which need not add up to their spaces.
void check_in_part(const RankFigures& figures);

}  // namespace layermem::profile
