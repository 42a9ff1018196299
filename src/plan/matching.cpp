#include "plan/matching.hpp"

#include <algorithm>
#include <cmath>

namespace layermem::planning {
namespace {

constexpr int exact_pair = 4, curved_pair = 3, likely_pair = 1;
/// The blocks of each side that are aligned at once, which keeps the work linear.
constexpr std::size_t alignment_window = 256;

class PairScore {
 public:
  explicit PairScore(Likeness likeness) {
    const double ratio = likeness.ratio, cube = ratio * ratio * ratio;
    powers_ = {1, ratio, likeness.whole, ratio * ratio, cube, 1 / ratio};
    least_ = std::min(1.0, cube) / likeness.slack;
    most_ = std::max(1.0, cube) * likeness.slack;
  }

  int operator()(Bytes base, Bytes other) const {
    const double factor = static_cast<double>(other) / static_cast<double>(base);
    const auto is_it = [&](double power) { return std::abs(factor - power) < power / 1000; };
    if (const auto* power = std::ranges::find_if(powers_, is_it); power != powers_.end()) {
      return power - powers_.begin() < 3 ? exact_pair : curved_pair;
    }
    return least_ <= factor && factor <= most_ ? likely_pair : 0;
  }

 private:
  std::array<double, 6> powers_{};
  double least_, most_;
};

}  // namespace

std::vector<std::optional<std::size_t>> match(std::span<const Bytes> base, std::span<const Bytes> other,
                                              Likeness likeness) {
  const PairScore score(likeness);
  std::vector<std::optional<std::size_t>> places(base.size());
  std::vector<int> table;
  for (std::size_t ours = 0, theirs = 0; ours < base.size() && theirs < other.size();) {
    if (score(base[ours], other[theirs]) == exact_pair) {
      places[ours++] = theirs++;
      continue;
    }
    const std::size_t rows = std::min(alignment_window, base.size() - ours);
    const std::size_t columns = std::min(alignment_window, other.size() - theirs);
    table.assign((rows + 1) * (columns + 1), 0);
    // The best score of what follows.
    const auto best = [&](std::size_t i, std::size_t j) -> int& { return table[i * (columns + 1) + j]; };
    const auto paired = [&](std::size_t i, std::size_t j) { return score(base[ours + i], other[theirs + j]); };
    for (std::size_t i = rows; i-- > 0;) {
      for (std::size_t j = columns; j-- > 0;) {
        best(i, j) = std::max({paired(i, j) + best(i + 1, j + 1), best(i + 1, j), best(i, j + 1)});
      }
    }
    // The second half of a window is aligned again, with what comes after it.
    std::size_t i = 0, j = 0;
    while (i < std::min(rows, alignment_window / 2) && j < std::min(columns, alignment_window / 2)) {
      if (paired(i, j) != 0 && best(i, j) == paired(i, j) + best(i + 1, j + 1)) {
        places[ours + i++] = theirs + j++;
      } else {
        // Of equal choices, the gap goes to the side that has more left.
        const bool has_more = base.size() - ours - i > other.size() - theirs - j;
        ++(std::pair(best(i + 1, j), has_more) > std::pair(best(i, j + 1), !has_more) ? i : j);
      }
    }
    ours += i;
    theirs += j;
  }
  return places;
}

}  // namespace layermem::planning
