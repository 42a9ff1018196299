// Looking things up in figures.
#pragma once

#include <layermem/figures.hpp>

#include <gmock/gmock.h>

#include <algorithm>
#include <stdexcept>

namespace layermem::test {

constexpr Bytes KiB = 1024, MiB = KiB * KiB;

using Held = std::map<std::string, Bytes>;

/// Without the zeros, so that a failure prints well.
inline Held held(const ByRole& bytes) {
  Held result;
  for (const Role role : roles) {
    if (bytes[role] != 0) result[name_of(role)] = bytes[role];
  }
  return result;
}

template <class Value>
Value given(const std::optional<Value>& value) {
  if (!value) throw std::out_of_range("a figure is missing");
  return *value;
}

template <class Named>
const Named& named(const std::vector<Named>& all, const std::string& name) {
  const auto found = std::ranges::find(all, name, &Named::name);
  if (found == all.end()) throw std::out_of_range("there is no " + name);
  return *found;
}

inline const LayerFigures& layer_of(const RankFigures& rank, const std::string& name,
                                    const std::string& space = "host") {
  return named(named(rank.spaces, space).layers, name);
}

inline const WindowFigures& window_of(const RankFigures& rank, const std::string& name) {
  return named(rank.windows, name);
}

/// The first of that name, on `device` if one is given.
inline std::size_t place_of(const RankFigures& rank, const std::string& metric, const std::string& device = "") {
  const auto is_it = [&](const MetricFigures& each) {
    return each.name == metric && (device.empty() || each.device == device);
  };
  return std::ranges::find_if(rank.metrics, is_it) - rank.metrics.begin();
}

inline Statistic statistic_of(const RankFigures& rank, const std::string& window, const std::string& metric) {
  return window_of(rank, window).all.of(place_of(rank, metric));
}

/// Each layer's listed blocks must be what it holds, in every role.
inline void expect_blocks_agree(const SpaceFigures& space, const BlockLists& lists, ByRole LayerFigures::* holds) {
  std::map<std::string, ByRole> listed;
  ByRole by_site;
  for (const BlockFigures& entry : lists.blocks) listed[entry.layer][given(entry.role)] += entry.bytes;
  for (const BlockFigures& entry : lists.sites) by_site[given(entry.role)] += entry.bytes;
  for (const LayerFigures& layer : space.layers) {
    EXPECT_EQ(held(listed[layer.name]), held(layer.*holds)) << layer.name;
    for (const Role role : roles) by_site[role] -= (layer.*holds)[role];
  }
  EXPECT_EQ(held(by_site), Held());
}

inline void expect_sums_agree(const SpaceFigures& space) {
  Bytes at_peak = 0, live = 0;
  for (const LayerFigures& layer : space.layers) {
    for (const Role role : roles) {
      EXPECT_GE(std::min(layer.at_peak[role], layer.live[role]), 0) << layer.name;
      EXPECT_GE(layer.max[role], std::max(layer.at_peak[role], layer.live[role])) << layer.name;
    }
    at_peak += total(layer.at_peak);
    live += total(layer.live);
  }
  EXPECT_EQ(at_peak, space.peak_bytes);
  EXPECT_EQ(live, space.live_bytes);
}

}  // namespace layermem::test
