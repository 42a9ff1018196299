#include "model/samples.hpp"

#include <tuple>

namespace layermem::model {
namespace {

std::optional<double> joules_per(const WindowSamples& window, const Energy& energy, std::string_view counter) {
  double count = 0;
  for (const auto& [rank, metric, statistic] : window.samples) {
    if (metric->name == counter && metric->kind == MetricKind::counter && metric->layer.empty())
      count += statistic.value;
  }
  return count > 0 && energy.is_known() ? std::optional(energy.joules / count) : std::nullopt;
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

void Energy::add(const Sample& device) {
  const Statistic& statistic = device.statistic;
  ++devices;
  joules += statistic.value;
  if (statistic.seconds > 0) watts += statistic.value / statistic.seconds;
  joules_each += typical(statistic, MetricKind::counter);
  short_windows = std::max(short_windows, statistic.short_windows);
  integrated |= device.metric->method == "integrated";
  was_lost |= !device.metric->unavailable.empty();
}

std::vector<WindowEnergy> energy_of(std::span<const RankFigures> ranks) {
  std::vector<WindowEnergy> result;
  for (const WindowSamples& window : samples_of(ranks)) {
    WindowEnergy energy{window.name, window.count()};
    std::ranges::copy_if(window.samples, std::back_inserter(energy.devices),
                         [](const Sample& sample) { return is_energy(*sample.metric); });
    if (energy.devices.empty()) continue;
    for (const Sample& device : energy.devices) energy.total.add(device);
    // A package's energy also went into the samples of the ranks that are not here.
    const auto is_gpu = [](const Sample& device) { return kind_of_energy(*device.metric) == "gpu"; };
    if (std::ssize(ranks) >= ranks.front().world_size || std::ranges::all_of(energy.devices, is_gpu)) {
      energy.joules_per_sample = joules_per(window, energy.total, "samples");
      energy.joules_per_token = joules_per(window, energy.total, "tokens");
    }
    result.push_back(std::move(energy));
  }
  return result;
}

}  // namespace layermem::model
