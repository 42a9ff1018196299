// Which lines of source hold more or less at the peak than in an earlier run.
#pragma once

#include <layermem/figures.hpp>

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
/// function. It is empty if no block has a site.
std::vector<LineDiff> line_diffs(const BlockLists& before, const BlockLists& after);

}  // namespace layermem::analysis
