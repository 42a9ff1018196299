// What changed from one run to another.
#pragma once

#include "analysis/line_diff.hpp"
#include "analysis/merged.hpp"

namespace layermem::analysis {

struct LayerDiff {
  std::string name, type;
  BeforeAndAfter<bool> exists{};      // on any rank
  BeforeAndAfter<ByRole> at_peak{};   // on each run's worst rank
  BeforeAndAfter<Bytes> max_bytes{};  // on the rank where it held the most
  std::string family{};
  std::size_t count = 1;

  void add_at_peak(const LayerDiff& other) {
    for (const Role role : roles) {
      at_peak.before[role] += other.at_peak.before[role];
      at_peak.after[role] += other.at_peak.after[role];
    }
  }
  [[nodiscard]] Bytes change(Role role) const { return at_peak.after[role] - at_peak.before[role]; }
  [[nodiscard]] Bytes change() const { return total(at_peak.after) - total(at_peak.before); }
  [[nodiscard]] Bytes max_change() const { return max_bytes.after - max_bytes.before; }
  [[nodiscard]] bool differs_at_peak() const { return at_peak.before.values != at_peak.after.values; }
};

/// Of a space that the run did not use, it has no bytes and no moment.
struct Peak {
  Bytes bytes = 0;
  int rank = 0;
  std::optional<Moment> at{};
};

/// How far a peak may grow.
struct Budget {
  Bytes bytes = 0;
  std::optional<double> percent{};  // in place of the bytes

  /// `5%` or `64MiB`. Throws Error, whose message starts with `what`.
  static Budget parse(const std::string& text, const std::string& what);
  [[nodiscard]] Bytes for_peak(Bytes before) const;
};

struct SpaceDiff {
  std::string name;
  BeforeAndAfter<Peak> peak{};
  std::vector<LayerDiff> layers{};               // those that differ, the largest change at the peak first
  std::optional<Bytes> allowed{};                // by the budget
  std::optional<std::vector<LineDiff>> lines{};  // nothing unless both runs have sites

  [[nodiscard]] Bytes change() const { return peak.after.bytes - peak.before.bytes; }
  [[nodiscard]] bool is_over_budget() const { return allowed && change() > *allowed; }
};

struct Diff {
  BeforeAndAfter<RankFigures> first_ranks;  // without their spaces
  ReportOptions options;
  std::vector<SpaceDiff> spaces{};  // the highest peak first
  std::vector<std::string> warnings{};
  std::vector<std::string> gaps{};  // why a peak may be too low; a gate cannot pass with any
  std::vector<std::string> notes{};

  [[nodiscard]] bool is_over_budget() const;
};

/// Each family's `layers` as one, in the order of their changes. It has their sums at the peak, and the maxima of the
/// member whose maximum changed most.
std::vector<LayerDiff> folded(std::vector<LayerDiff> layers);

/// Throws Error if neither run measured anything.
Diff diff(const Merged& before, const Merged& after, const std::optional<Budget>& budget);

}  // namespace layermem::analysis
