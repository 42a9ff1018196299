// Windows and their metrics across ranks. Results point into the ranks.
#pragma once

#include "model/samples.hpp"

namespace layermem::analysis {

/// Of one figure for each rank, or each of its devices.
struct MeanAndWorst {
  std::size_t count = 0;
  double mean = 0, worst = 0;
  int worst_rank = 0;  // the lowest of equals

  /// In order of rank. Returns whether it is the worst so far.
  bool add(int rank, double value);
};

struct MetricAcross {
  const MetricFigures* metric;  // of the worst rank
  std::string device;           // without its number
  MeanAndWorst typical{};
  double max = 0, total = 0;  // the second only if it is summed
};

struct WindowAcross {
  std::string name;
  std::uint64_t count = 0;
  MeanAndWorst seconds{};  // each rank's mean
  std::vector<MetricAcross> metrics{};
};

/// Metrics of one name, unit and layer are taken together, whichever GPU or package they are of.
std::vector<WindowAcross> windows_across(std::span<const RankFigures> ranks);

/// `cuda` for `cuda:3`, `package` for `package-1`.
std::string kind_of_device(const std::string& device);

}  // namespace layermem::analysis
