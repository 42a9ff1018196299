// A series that thins as the run grows.
#pragma once

#include <vector>

namespace layermem::ledger {

/// The first 16 entries stay as they are. At most `most` follow, which all cover the same `count`; that doubles
/// whenever they are full. `join` adds a later entry to an earlier one.
template <class Entry, class Join>
void append_thinning(std::vector<Entry>& series, const Entry& entry, std::size_t most, const Join& join) {
  constexpr std::size_t exact = 16;
  if (series.size() > exact + 1 && series.back().count < series[exact].count) {
    join(series.back(), entry);
    return;
  }
  if (series.size() == exact + most) {
    std::size_t kept = exact;
    for (std::size_t i = exact; i < series.size(); i += 2) {
      series[kept] = series[i];
      join(series[kept++], series[i + 1]);
    }
    series.resize(kept);
  }
  series.push_back(entry);
}

}  // namespace layermem::ledger
