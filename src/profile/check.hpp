#pragma once

#include "ledger/ledger.hpp"

namespace layermem::profile {

/// Throws Error for figures that no ledger could have made, so that analysis and rendering can trust the rest.
void check(const ledger::Checkpoint& checkpoint);

}  // namespace layermem::profile
