#include "support/cgroup.hpp"

#include "support/proc.hpp"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <fstream>

namespace layermem {
namespace {

bool lists_memory(const std::string& controllers) { return absl::StrContains("," + controllers + ",", ",memory,"); }

/// The path within the hierarchy. Where both versions are mounted, the first has the controller if it lists it.
std::optional<Cgroup> membership_of(const std::string& process) {
  std::optional<Cgroup> found;
  std::ifstream lines(process + "/cgroup");
  for (std::string line; std::getline(lines, line);) {
    const std::vector<std::string> parts = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (parts.size() == 3 && lists_memory(parts[1])) return Cgroup{parts[2], false};
    if (parts.size() == 3 && parts[1].empty()) found = Cgroup{parts[2], true};
  }
  return found;
}

}  // namespace

std::optional<std::uint64_t> Cgroup::limit() const {
  constexpr std::uint64_t unlimited = std::uint64_t{1} << 60U;
  auto bytes = KernelFile(directory, is_unified ? "/memory.max" : "/memory.limit_in_bytes").number_at(0);
  if (is_unified) {  // above this the kernel throttles a job until it all but stops
    bytes = std::min(bytes.value_or(unlimited), KernelFile(directory, "/memory.high").number_at(0).value_or(unlimited));
  } else {  // this also knows of ancestors that a container cannot see
    const auto inherited = KernelFile(directory, "/memory.stat").number_of("hierarchical_memory_limit");
    bytes = std::min(bytes.value_or(unlimited), inherited.value_or(unlimited));
  }
  return bytes.value_or(unlimited) < unlimited ? bytes : std::nullopt;
}

std::optional<std::uint64_t> Cgroup::usage() const {
  const auto bytes = KernelFile(directory, is_unified ? "/memory.current" : "/memory.usage_in_bytes").number_at(0);
  if (!bytes) return std::nullopt;
  const KernelFile stat(directory, "/memory.stat");
  const std::uint64_t cache = stat.number_of(is_unified ? "inactive_file" : "total_inactive_file").value_or(0) +
                              stat.number_of(is_unified ? "active_file" : "total_active_file").value_or(0);
  return *bytes - std::min(cache, *bytes);
}

std::vector<Cgroup> cgroups_of(const std::string& process) {
  const std::optional<Cgroup> member = membership_of(process);
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; member && std::getline(mounts, line);) {
    // "id parent device root mount-point ... - type source options"
    const std::vector<std::string> words = absl::StrSplit(line, ' ');
    if (words.size() < 10) continue;
    const std::string& type = words.end()[-3];
    if (member->is_unified ? type != "cgroup2" : type != "cgroup" || !lists_memory(words.back())) continue;
    const auto plain = [](const std::string& path) {
      return absl::StrReplaceAll(path, {{"\\040", " "}, {"\\134", "\\"}});
    };
    // A container may have only its own part of the hierarchy mounted.
    const std::string root = words[3] == "/" ? "" : plain(words[3]);
    if (!(member->directory + "/").starts_with(root + "/")) continue;
    std::vector<Cgroup> cgroups{{plain(words[4]), member->is_unified}};
    const std::vector<std::string> names =
        absl::StrSplit(member->directory.substr(root.size()), '/', absl::SkipEmpty());
    for (const std::string& name : names)
      cgroups.push_back({cgroups.back().directory + "/" + name, member->is_unified});
    return cgroups;
  }
  return {};
}

}  // namespace layermem
