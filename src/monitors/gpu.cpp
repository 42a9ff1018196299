#include "monitors/gpu.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <unistd.h>
#include "model/space.hpp"

#include <algorithm>
#include <array>

namespace layermem::monitors {
namespace {

using Gpu = Gpus::Gpu;
using Reading = Gpus::Reading;

/// NVML's figures change no more often than this.
constexpr double update_seconds = 0.1;
constexpr const char* in_mig = "a MIG instance has no such figure of its own";

template <class Value, class Function>
Reading read_number(const Gpu& gpu, const Function& function, double scale = 1) {
  if (!gpu.problem.empty()) return {0, gpu.problem};
  Value value = 0;
  std::string problem = nvml::problem_of(function(gpu.device, &value));
  return {static_cast<double>(value) * scale, std::move(problem)};
}

template <unsigned nvml::Utilization::* Part>
Reading read_utilization(const Gpu& gpu) {
  return read_number<unsigned>(gpu, [](nvml::Device device, unsigned* value) {
    nvml::Utilization both;
    const nvml::Result result = nvml::utilization(device, &both);
    *value = both.*Part;
    return result;
  });
}

Reading read_temperature(const Gpu& gpu) {
  return read_number<unsigned>(
      gpu, [](nvml::Device device, unsigned* value) { return nvml::temperature(device, nvml::gpu_sensor, value); });
}

Reading read_fan(const Gpu& gpu) { return read_number<unsigned>(gpu, nvml::fan_speed); }
Reading read_watts(const Gpu& gpu) { return read_number<unsigned>(gpu, nvml::milliwatts, 1e-3); }
Reading read_joules(const Gpu& gpu) { return read_number<unsigned long long>(gpu, nvml::millijoules, 1e-3); }

Reading read_process_memory(const Gpu& gpu) {
  if (gpu.device == nullptr) return {0, gpu.problem};
  std::vector<nvml::Process> processes(256);
  auto count = static_cast<unsigned>(processes.size());
  if (const nvml::Result result = nvml::processes(gpu.device, &count, processes.data()); result != nvml::success) {
    return {0, nvml::problem_of(result)};
  }
  processes.resize(std::min<std::size_t>(count, processes.size()));
  const auto own = std::ranges::find(processes, static_cast<unsigned>(getpid()), &nvml::Process::pid);
  if (own == processes.end()) return {0, "NVML does not list this process; in a container it has other process ids"};
  if (own->bytes == nvml::value_not_available) return {0, nvml::problem_of(nvml::not_supported)};
  return {static_cast<double>(own->bytes)};
}

Meter meter_of(const Gpu& gpu) {
  Meter::Device device{"gpu", gpu.name, gpu.uuid, "counter", update_seconds};
  if (const Reading first = read_joules(gpu); first.problem.empty()) {
    const auto count = [gpu, last = first.value, back_off = BackOff(), began = 0.0](double& joules) mutable {
      // Any longer, and a window's joules would go to a later one.
      if (const double at = layermem_seconds(); !back_off.is_due(at) && at < began + update_seconds)
        return std::string();
      began = layermem_seconds();
      const Reading now = read_joules(gpu);
      back_off.took(began, layermem_seconds());
      if (now.problem.empty()) joules += std::max(0.0, now.value - std::exchange(last, now.value));
      return now.problem;
    };
    return {device, count, false};
  }
  const Reading first = read_watts(gpu);
  device.method = first.problem.empty() ? "integrated" : "";
  if (!first.problem.empty()) return Meter::unavailable(device, first.problem);
  const auto integrate = [gpu, watts = first.value, then = layermem_seconds()](double& joules) mutable {
    const Reading reading = read_watts(gpu);
    if (!reading.problem.empty()) return reading.problem;
    const double now = layermem_seconds();
    joules += (std::exchange(watts, reading.value) + reading.value) / 2 * (now - std::exchange(then, now));
    return std::string();
  };
  return {device, integrate, true};
}

std::string cuda_name(std::size_t ordinal) {
  return model::Space::of(static_cast<SpaceId>(LAYERMEM_CUDA(ordinal))).name();
}

Gpu gpu_with_uuid(std::uint32_t ordinal, const std::string& uuid) {
  Gpu gpu{cuda_name(ordinal), "GPU-" + uuid, nullptr, nvml::load()};
  if (!gpu.problem.empty()) return gpu;
  const nvml::Result result = nvml::device_with_uuid(gpu.uuid.c_str(), &gpu.device);
  if (result == nvml::success && gpu.device != nullptr) return gpu;
  if (nvml::device_with_uuid(("MIG-" + uuid).c_str(), &gpu.device) == nvml::success && gpu.device != nullptr) {
    return {gpu.name, "MIG-" + uuid, gpu.device, in_mig};
  }
  return {gpu.name, gpu.uuid, nullptr, "NVML does not find " + gpu.uuid + ": error " + std::to_string(result)};
}

/// By NVML's number. One that cannot be reached has no UUID.
std::vector<Gpu> all_gpus() {
  unsigned count = 0;
  std::vector<Gpu> gpus(nvml::device_count(&count) == nvml::success ? count : 0);
  for (unsigned index = 0; Gpu & gpu : gpus) {
    std::array<char, 96> uuid{};
    nvml::Result result = nvml::device_at(index++, &gpu.device);
    if (result == nvml::success) result = nvml::uuid(gpu.device, uuid.data(), uuid.size() - 1);
    gpu.uuid = uuid.data();
    gpu.problem = nvml::problem_of(result);
  }
  return gpus;
}

/// As CUDA reads CUDA_VISIBLE_DEVICES: up to the first entry that names none. If there are none, one that says why.
std::vector<Gpu> visible_gpus() {
  if (const std::string& problem = nvml::load(); !problem.empty()) return {{.problem = problem}};
  const std::vector<Gpu> all = all_gpus();
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  std::vector<Gpu> visible = list == nullptr ? all : std::vector<Gpu>();
  for (const auto typed : absl::StrSplit(list == nullptr ? "" : list, ',')) {
    const std::string entry(absl::StripAsciiWhitespace(typed));
    std::size_t index = 0;
    if (!absl::SimpleAtoi(entry, &index)) {
      const auto has_it = [&](const Gpu& gpu) { return !entry.empty() && gpu.uuid.starts_with(entry); };
      index = std::ranges::find_if(all, has_it) - all.begin();
    }
    if (entry.starts_with("MIG-")) {
      visible.push_back({.uuid = entry, .problem = in_mig});
    } else if (index < all.size() && std::ranges::count(visible, all[index].device, &Gpu::device) == 0) {
      visible.push_back(all[index]);
    } else {
      break;
    }
  }
  for (std::size_t ordinal = 0; Gpu & gpu : visible) gpu.name = cuda_name(ordinal++);
  if (visible.empty()) visible.push_back({.problem = "no GPU is visible"});
  return visible;
}

}  // namespace

void Gpus::watch(const std::map<std::uint32_t, std::string>& in_use, bool energy) {
  for (const auto& [ordinal, uuid] : in_use) use(gpu_with_uuid(ordinal, uuid));
  if (!in_use.empty()) {
    std::erase_if(watched_, [](const Watched& each) {
      if (each.levels.empty() && each.meter) each.meter->discard();
      return each.levels.empty();
    });
  }
  if (!energy) return;
  if (watched_.empty()) {
    for (const Gpu& gpu : visible_gpus()) watched_.push_back({gpu});
  }
  for (Watched& each : watched_) {
    if (!each.meter) each.meter = meter_of(each.gpu);
  }
}

void Gpus::use(const Gpu& gpu) {
  const auto known = std::ranges::find(watched_, gpu.uuid, [](const Watched& each) { return each.gpu.uuid; });
  Watched& used = known == watched_.end() ? watched_.emplace_back() : *known;
  if (!used.levels.empty()) return;
  used.gpu = gpu;
  if (used.meter) used.meter->rename(gpu.name);
  const auto add = [&](const char* name, const char* unit, Reading (*read)(const Gpu&), bool of_device = true) {
    const layermem_metric metric{
        sizeof metric, name, unit, LAYERMEM_GAUGE, 0, gpu.name.c_str(), of_device ? gpu.uuid.c_str() : nullptr, "nvml"};
    used.levels.push_back({read, layermem_define_metric(&metric)});
  };
  add("utilization.gpu", "%", read_utilization<&nvml::Utilization::gpu>);
  add("utilization.memory", "%", read_utilization<&nvml::Utilization::memory>);
  add("temperature.gpu", "C", read_temperature);
  add("fan.speed", "%", read_fan);
  add("power.draw", "W", read_watts);
  add("memory.process", "bytes", read_process_memory, false);
  next_reading_seconds_ = 0;
}

void Gpus::sample() {
  if (watched_.empty()) return;
  const double now = layermem_seconds();
  const bool is_due = now >= next_reading_seconds_;
  if (is_due) next_reading_seconds_ = now + update_seconds;
  for (Watched& each : watched_) {
    if (each.meter) each.meter->sample();
    for (Level& level : each.levels) {
      if (is_due && level.back_off.is_due(now)) {
        const double began = layermem_seconds();
        const Reading before = std::exchange(level.last, level.read(each.gpu));
        level.back_off.took(began, layermem_seconds());
        const std::string& problem = level.last.problem;
        if (!problem.empty() && problem != before.problem) layermem_unavailable(level.metric, problem.c_str());
      }
      if (level.last.problem.empty()) layermem_measure(level.metric, level.last.value);
    }
  }
}

std::vector<Meter*> Gpus::meters() {
  std::vector<Meter*> all;
  for (Watched& each : watched_) {
    if (each.meter) all.push_back(&*each.meter);
  }
  return all;
}

}  // namespace layermem::monitors
