// The energy of one device.
#pragma once

#include <layermem/monitor.h>

#include <functional>
#include <string>
#include <utility>

namespace layermem::monitors {

class Meter {
 public:
  /// Adds the joules since its last success, and returns why it failed, if it did.
  using Read = std::function<std::string(double& joules)>;

  struct Device {
    std::string kind, name, id, method;
    double update_seconds = 0;
  };

  Meter(Device device, Read read, bool needs_polling)
      : device_(std::move(device)), read_(std::move(read)), needs_polling_(needs_polling) {
    rename(device_.name);
    sample();
  }
  static Meter unavailable(Device device, const std::string& reason) {
    return {std::move(device), [reason](double& /*joules*/) { return reason; }, false};
  }

  void rename(const std::string& name) {
    const std::string metric = "energy." + device_.kind;
    const layermem_metric description{
        sizeof description,     metric.c_str(),        "J", LAYERMEM_COUNTER, 0, name.c_str(), device_.id.c_str(),
        device_.method.c_str(), device_.update_seconds};
    metric_ = layermem_define_metric(&description);
  }
  void discard() const { layermem_discard_metric(metric_); }

  [[nodiscard]] bool needs_polling() const { return needs_polling_; }
  void poll() { read_(joules_); }

  void sample() {
    std::string problem = read_(joules_);
    if (problem.empty()) {
      layermem_measure(metric_, std::exchange(joules_, 0));
    } else if (problem != problem_) {
      layermem_unavailable(metric_, problem.c_str());
    }
    problem_ = std::move(problem);
  }

 private:
  Device device_;
  Read read_;
  bool needs_polling_;
  std::uint32_t metric_ = 0;
  double joules_ = 0;  // not yet given to a window
  std::string problem_;
};

}  // namespace layermem::monitors
