// Each thread's open ranges, which become layermem's calls and ends of steps.
#pragma once

#include "sources/nvtx/names.hpp"

namespace layermem::nvtx {

/// Once, before any of the others.
void prepare_ranges();

void push(Domain domain, Meaning meaning);
void pop(Domain domain);
/// Returns the range's id, or 0.
std::uint64_t start(Meaning meaning);
/// On any thread. An id that is not open is counted as unbalanced.
void end(std::uint64_t id);
void mark(Meaning meaning);

/// Whether there has been any range; one that was a call; and one whose name gave a phase.
struct Seen {
  bool range, layer, phase;
};
Seen seen();

}  // namespace layermem::nvtx
