// What was held when a request failed, and why there was no room.
#pragma once

#include <layermem/figures.hpp>

namespace layermem::ledger {

/// Completes a failure that has its size, and its hole if `space` has a pool. `space` is as it was at that moment.
void explain(Failure& failure, const SpaceFigures& space);

}  // namespace layermem::ledger
