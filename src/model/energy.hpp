// The energy of windows, for one rank or many.
#pragma once

#include "model/samples.hpp"

namespace layermem::model {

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
