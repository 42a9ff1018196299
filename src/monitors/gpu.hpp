// What NVML says of the process's GPUs: their use, temperature, power and energy.
#pragma once

#include "monitors/meter.hpp"
#include "monitors/nvml.hpp"
#include "support/back_off.hpp"

#include <map>
#include <optional>
#include <vector>

namespace layermem::monitors {

class Gpus {
 public:
  /// `in_use` has each UUID by CUDA's number, without NVML's prefix. While it is empty, energy is measured on all GPUs
  /// that the process may use, so that the one which it comes to use has its figure from the start.
  void watch(const std::map<std::uint32_t, std::string>& in_use, bool energy);
  void sample();
  std::vector<Meter*> meters();

  struct Gpu {
    std::string name, uuid;
    nvml::Device device = nullptr;
    std::string problem{};  // why the device has no figure of its own
  };
  struct Reading {
    double value = 0;
    std::string problem{};
  };

 private:
  struct Level {
    Reading (*read)(const Gpu&);
    std::uint32_t metric = 0;
    Reading last{};
    BackOff back_off{};
  };
  struct Watched {
    Gpu gpu;
    std::vector<Level> levels{};  // none unless it is in use
    std::optional<Meter> meter{};
  };

  void use(const Gpu& gpu);

  std::vector<Watched> watched_;
  double next_reading_seconds_ = 0;
};

}  // namespace layermem::monitors
