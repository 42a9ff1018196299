// This process's memory cgroup, of version 1 or 2.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace layermem {

struct Cgroup {
  std::string directory;
  bool is_unified = false;  // version 2

  /// Neither allocates. Nothing if there is no limit.
  [[nodiscard]] std::optional<std::uint64_t> limit() const;
  /// Less the page cache, which the kernel drops before it kills.
  [[nodiscard]] std::optional<std::uint64_t> usage() const;
};

/// From the highest ancestor that can be seen down to the process's own. Empty if there is none.
std::vector<Cgroup> cgroups_of(const std::string& process = "/proc/self");

}  // namespace layermem
