// The metrics and the energy of windows, for one rank or many. Results point into the ranks.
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

/// Of one device or several, over all windows of one name. Its figures are known only if a counter has moved.
struct Energy {
  std::size_t devices = 0;
  double joules = 0, watts = 0, joules_each = 0;
  std::uint64_t short_windows = 0;  // the most of any device
  bool integrated = false;          // any of it
  bool was_lost = false;            // a device could not be read to the end

  void add(const Sample& device);
  [[nodiscard]] bool is_known() const { return joules > 0; }
};

struct WindowEnergy {
  std::string name;
  std::uint64_t count = 0;
  Energy total{};
  std::optional<double> joules_per_sample{}, joules_per_token{};
  std::vector<Sample> devices{};
};

/// Only the windows in which any device was read.
std::vector<WindowEnergy> energy_of(std::span<const RankFigures> ranks);

/// `gpu`, `cpu` or `dram`.
inline std::string kind_of_energy(const MetricFigures& metric) { return metric.name.substr(energy_prefix.size()); }

}  // namespace layermem::model
