// The ranks of each node, summed, beside the limit that they share.
#pragma once

#include "analysis/merged.hpp"

namespace layermem::analysis {

/// Of host memory. Ranks peak at different moments, and each counts the pages that it shares, so sums are upper bounds.
struct Node {
  std::string host;
  std::vector<int> ranks;
  Bytes peak_bytes = 0, live_bytes = 0;
  std::optional<Bytes> most_charged_bytes = 0, last_charged_bytes = 0;  // nothing unless every rank has a reading
  std::optional<Limit> limit;  // the lowest that all of them count against, with the highest use that any read
};

/// In the order of their lowest ranks.
std::vector<Node> nodes_of(const Merged& merged);

}  // namespace layermem::analysis
