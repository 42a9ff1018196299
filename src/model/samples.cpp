#include "model/samples.hpp"

#include <tuple>

namespace layermem::model {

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

}  // namespace layermem::model
