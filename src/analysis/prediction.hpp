// What a predicted report says beside its figures. docs/planning.md explains each.
#pragma once

#include <layermem/figures.hpp>

#include <tuple>

namespace layermem::analysis {

/// What one rank needs of one space. What was not measured is left out of the sum.
struct Need {
  std::string space;
  int rank = 0;
  Bytes peak_bytes = 0;
  Bytes fixed_bytes = 0;  // the part of the peak that is the same for every value or grid
  std::optional<Bytes> cached_bytes{}, untracked_bytes{};
  Bytes rise_bytes = 0;      // of untracked memory, from the run with the least to that with the most
  Bytes extended_bytes = 0;  // the part of the untracked memory that is above every run's

  [[nodiscard]] Bytes bytes() const { return peak_bytes + cached_bytes.value_or(0) + untracked_bytes.value_or(0); }
};
inline auto fields(Need& v) {
  return std::tie(v.space, v.rank, v.peak_bytes, v.fixed_bytes, v.cached_bytes, v.untracked_bytes, v.rise_bytes,
                  v.extended_bytes);
}

/// The blocks of a layer whose sizes are less certain.
struct Doubt {
  std::string layer;
  Bytes at_peak_bytes = 0, max_bytes = 0;
  std::vector<std::string> reasons{};
};
inline auto fields(Doubt& v) { return std::tie(v.layer, v.at_peak_bytes, v.max_bytes, v.reasons); }

struct GridNeed {
  std::string grid;
  int ranks = 0;
  Need need;
};
inline auto fields(GridNeed& v) { return std::tie(v.grid, v.ranks, v.need); }

struct Prediction {
  std::string tag, value;            // the tag is `grid` for a grid
  std::vector<std::string> from;     // the runs' values
  bool is_searched = false;          // the value is the answer to --fit, and was not given
  std::optional<Bytes> limit_bytes;  // of --fit
  Bytes margin_bytes = 0;
  Need need;                  // the highest
  std::vector<Doubt> doubts;  // on that rank and space, the largest at the peak first
  std::vector<std::string> assumptions;
  std::vector<GridNeed> grids;     // all that were tried: the fewest ranks first, and then the least need
  std::optional<GridNeed> enough;  // the first of them that comes within 5% of the least need of any

  [[nodiscard]] bool fits(const Need& any) const { return !limit_bytes || any.bytes() <= *limit_bytes - margin_bytes; }
  [[nodiscard]] bool fits() const { return fits(need); }
  [[nodiscard]] Bytes doubtful_bytes() const {
    Bytes sum = 0;
    for (const Doubt& doubt : doubts) sum += doubt.at_peak_bytes;
    return sum;
  }
};
inline auto fields(Prediction& v) {
  return std::tie(v.tag, v.value, v.from, v.is_searched, v.limit_bytes, v.margin_bytes, v.need, v.doubts, v.assumptions,
                  v.grids, v.enough);
}

}  // namespace layermem::analysis
