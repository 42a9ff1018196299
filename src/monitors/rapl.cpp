#include "monitors/rapl.hpp"

#include "support/launcher.hpp"
#include "support/proc.hpp"

#include <absl/strings/ascii.h>
#include <unistd.h>

#include <filesystem>
#include <set>

namespace layermem::monitors {
namespace {

namespace fs = std::filesystem;

std::set<fs::path> zones_in(const fs::path& directory) {
  std::set<fs::path> zones;
  std::error_code error;
  for (fs::directory_iterator it(directory, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    if (it->path().filename().string().starts_with("intel-rapl:")) zones.insert(it->path());
  }
  return zones;
}

std::string name_of(const fs::path& zone) {
  return std::string(absl::StripAsciiWhitespace(std::string(KernelFile(zone.native(), "/name").text())));
}

Meter meter_of(const fs::path& zone, const std::string& kind, const std::string& name) {
  const std::string counter = zone / "energy_uj";
  const auto range = KernelFile(zone.native(), "/max_energy_range_uj").number_at(0);
  const auto read = [=, last = std::optional<std::uint64_t>()](double& joules) mutable -> std::string {
    const auto now = KernelFile(counter).number_at(0);
    if (!now) {
      const bool is_forbidden = access(counter.c_str(), R_OK) != 0 && errno == EACCES;
      return is_forbidden ? "only root may read RAPL's energy_uj" : counter + " holds no number";
    }
    const std::uint64_t before = std::exchange(last, now).value_or(*now);
    if (*now < before && range.value_or(0) < before) return counter + " went back, and its range is not known";
    joules += static_cast<double>(*now >= before ? *now - before : range.value_or(0) - before + *now) / 1e6;
    return "";
  };
  return {{kind, name, name, "rapl", 0.001}, read, access(counter.c_str(), R_OK) == 0};
}

}  // namespace

// A package includes its cores, and `psys` includes the packages, so neither of those is read.
std::vector<Meter> rapl_meters() {
  const std::string chosen = environment("LAYERMEM_POWERCAP");
  const fs::path tree = fs::path(chosen.empty() ? "/sys/class/powercap" : chosen) / "intel-rapl";
  std::error_code error;
  std::vector<Meter> meters;
  bool has_dram = false;
  for (const fs::path& zone : zones_in(fs::absolute(tree, error))) {
    const std::string package = name_of(zone);
    if (!package.starts_with("package")) continue;
    meters.push_back(meter_of(zone, "cpu", package));
    for (const fs::path& part : zones_in(zone)) {
      if (name_of(part) != "dram") continue;
      meters.push_back(meter_of(part, "dram", "dram" + package.substr(std::string_view("package").size())));
      has_dram = true;
    }
  }
  const bool has_package = !meters.empty();
  const std::string no_rapl = tree.string() + " has no RAPL package";
  if (!has_package) meters.push_back(Meter::unavailable({.kind = "cpu"}, no_rapl));
  if (!has_dram)
    meters.push_back(Meter::unavailable({.kind = "dram"}, has_package ? "RAPL has no zone for it" : no_rapl));
  return meters;
}

}  // namespace layermem::monitors
