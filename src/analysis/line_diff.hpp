// Which lines of source hold more or less at the peak than in an earlier run.
#pragma once

#include <layermem/figures.hpp>

#include <set>

namespace layermem::analysis {

template <class Value>
struct BeforeAndAfter {
  Value before{}, after{};
};

struct LineDiff {
  /// Nothing in a run where the line held nothing. With no site, it stands for all blocks whose line is not listed.
  BeforeAndAfter<std::optional<Provenance>> made{};
  std::vector<std::string> operators{};  // the largest change first
  BeforeAndAfter<Bytes> bytes{};

  [[nodiscard]] Bytes change() const { return bytes.after - bytes.before; }
};

/// Those that differ, the largest change first. A file may be in another folder, and a line may have moved within its
/// function. It is empty if no block has a site. A library whose functions have no names on one side, as after it is
/// rebuilt, is compared as a whole, and added to `whole_libraries`.
std::vector<LineDiff> line_diffs(BlockLists before, BlockLists after, std::set<std::string>& whole_libraries);

}  // namespace layermem::analysis
