#include "analysis/windows.hpp"

#include <map>
#include <tuple>

namespace layermem::analysis {

bool MeanAndWorst::add(int rank, double value) {
  mean += (value - mean) / static_cast<double>(++count);
  if (count != 1 && value <= worst) return false;
  worst = value;
  worst_rank = rank;
  return true;
}

std::string kind_of_device(const std::string& device) {
  const std::size_t digit = device.find_first_of("0123456789");
  const bool has_number =
      digit != std::string::npos && digit > 1 && (device[digit - 1] == ':' || device[digit - 1] == '-');
  return has_number ? device.substr(0, digit - 1) : device;
}

std::vector<WindowAcross> windows_across(std::span<const RankFigures> ranks) {
  std::vector<WindowAcross> result;
  for (const model::WindowSamples& window : model::samples_of(ranks)) {
    WindowAcross& across = result.emplace_back(WindowAcross{window.name, window.count()});
    for (const auto& [rank, windows] : window.by_rank) {
      across.seconds.add(rank, windows->seconds / static_cast<double>(windows->count));
    }
    std::map<std::tuple<std::string, std::string, std::string, std::string, MetricKind>, std::size_t> places;
    for (const auto& [rank, metric, statistic] : window.samples) {
      if (is_energy(*metric) && statistic.value <= 0) continue;  // a counter that stands still says nothing
      const std::string device = kind_of_device(metric->device);
      MetricAcross& all =
          model::entry_of(across.metrics, places, {metric->name, metric->unit, metric->layer, device, metric->kind},
                          {.metric = metric, .device = device, .max = statistic.max});
      if (all.typical.add(rank->rank, typical(statistic, metric->kind))) all.metric = metric;
      all.max = std::max(all.max, statistic.max);
      if (is_summed(metric->kind)) all.total += statistic.value;
    }
  }
  return result;
}

}  // namespace layermem::analysis
