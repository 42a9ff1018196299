// The metrics of windows, rank by rank. Results point into the ranks.
#pragma once

#include "model/statistics.hpp"

#include <layermem/figures.hpp>

#include <span>

namespace layermem::model {

/// One rank's figure of a metric, over all its windows of one name.
struct Sample {
  const RankFigures* rank;
  const MetricFigures* metric;
  Statistic statistic;
};

struct WindowSamples {
  std::string name;
  std::vector<std::pair<int, const Windows*>> by_rank{};
  /// A device that ranks share is here once, from the rank that measured it for longest.
  std::vector<Sample> samples{};

  /// The most that any rank has had.
  [[nodiscard]] std::uint64_t count() const;
};

/// Of the windows that have ended at least once, in the order of the lowest rank that has each.
std::vector<WindowSamples> samples_of(std::span<const RankFigures> ranks);

/// The entry with this key, which is added at the end if it is new.
template <class Key, class Value>
Value& entry_of(std::vector<Value>& values, std::map<Key, std::size_t>& places, const Key& key, Value if_new) {
  const auto [place, is_new] = places.try_emplace(key, values.size());
  if (is_new) values.push_back(std::move(if_new));
  return values[place->second];
}

}  // namespace layermem::model
