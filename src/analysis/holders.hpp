// Who held the bytes of one moment, in a few rows.
#pragma once

#include "analysis/families.hpp"

#include <layermem/report.hpp>

namespace layermem::analysis {

struct Holder {
  /// Of a family.
  struct Member {
    std::string label;  // empty if all hold the same
    Bytes bytes = 0;
  };

  std::string label, type;
  ByRole bytes;
  std::size_t count = 1;
  std::size_t depth = 0;  // a row is a part of the last one before it that is less deep
  std::optional<Member> largest{};
};

struct Holders {
  std::string prefix;        // of the labels at the top
  std::vector<Holder> rows;  // those of depth 0 add up
};

/// The largest parts of the layer tree, with its families folded. Without `fold`, the largest layers.
Holders holders_at_peak(const SpaceFigures& space, const ReportOptions& options);
Holders holders_at_end(const SpaceFigures& space, const ReportOptions& options);
Holders holders_at(const Failure& failure, const ReportOptions& options);

}  // namespace layermem::analysis
