#include "analysis/windows.hpp"

#include <map>
#include <tuple>

namespace layermem::analysis {
namespace {

/// The entry with this key, which is added at the end if it is new.
template <class Key, class Value>
Value& entry_of(std::vector<Value>& values, std::map<Key, std::size_t>& places, const Key& key, Value if_new) {
  const auto [place, is_new] = places.try_emplace(key, values.size());
  if (is_new) values.push_back(std::move(if_new));
  return values[place->second];
}

}  // namespace

std::uint64_t WindowSamples::count() const {
  std::uint64_t most = 0;
  for (const auto& [rank, windows] : by_rank) most = std::max(most, windows->count);
  return most;
}

std::vector<WindowSamples> samples_of(std::span<const RankFigures> ranks) {
  using Text = std::string_view;
  using SharedKey = std::tuple<Text, Text, Text, Text, Text>;
  std::vector<WindowSamples> windows;
  std::map<Text, std::size_t> places;
  std::map<SharedKey, std::size_t> shared;
  for (const RankFigures& rank : ranks) {
    for (const WindowFigures& figures : rank.windows) {
      if (figures.all.count == 0) continue;
      WindowSamples& window = entry_of(windows, places, Text(figures.name), {figures.name});
      window.by_rank.emplace_back(rank.rank, &figures.all);
      for (std::size_t i = 0; i < rank.metrics.size(); ++i) {
        const MetricFigures& metric = rank.metrics[i];
        const Sample sample{&rank, &metric, statistic_in(figures.all, i, metric)};
        if (sample.statistic.samples == 0) continue;
        if (metric.device_id.empty()) {
          window.samples.push_back(sample);
          continue;
        }
        const SharedKey key{figures.name, rank.host, metric.device_id, metric.name, metric.layer};
        Sample& known = entry_of(window.samples, shared, key, sample);
        if (sample.statistic.seconds > known.statistic.seconds) known = sample;
      }
    }
  }
  for (WindowSamples& window : windows) {
    std::ranges::stable_sort(window.samples, {}, [](const Sample& sample) { return sample.rank->rank; });
  }
  return windows;
}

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
  for (const WindowSamples& window : samples_of(ranks)) {
    WindowAcross& across = result.emplace_back(WindowAcross{window.name, window.count()});
    for (const auto& [rank, windows] : window.by_rank) {
      across.seconds.add(rank, windows->seconds / static_cast<double>(windows->count));
    }
    std::map<std::tuple<std::string, std::string, std::string, std::string, MetricKind>, std::size_t> places;
    for (const auto& [rank, metric, statistic] : window.samples) {
      if (is_energy(*metric) && statistic.value <= 0) continue;  // a counter that stands still says nothing
      const std::string device = kind_of_device(metric->device);
      MetricAcross& all =
          entry_of(across.metrics, places, {metric->name, metric->unit, metric->layer, device, metric->kind},
                   {.metric = metric, .device = device, .max = statistic.max});
      if (all.typical.add(rank->rank, typical(statistic, metric->kind))) all.metric = metric;
      all.max = std::max(all.max, statistic.max);
      if (is_summed(metric->kind)) all.total += statistic.value;
    }
  }
  return result;
}

}  // namespace layermem::analysis
