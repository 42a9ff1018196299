#include "recorder/host_memory.hpp"

#include "support/proc.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace layermem::recorder {
namespace {

using journal::Kind;

// Places among the limits.
constexpr std::size_t address_space = 0, data = 1, machine = 2, first_cgroup = 3;

profile::LimitReading own_limit(LimitKind kind, decltype(RLIMIT_AS) resource, std::uint64_t used) {
  constexpr std::uint64_t unlimited = std::uint64_t{1} << 47U;
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= unlimited)
    return {.kind = static_cast<std::uint32_t>(kind)};
  return {limit.rlim_cur, used, static_cast<std::uint32_t>(kind)};
}

}  // namespace

HostMemory::HostMemory() {
  const std::vector<Cgroup> cgroups = cgroups_of();
  if (!cgroups.empty()) profile::set_path(heartbeat_.cgroup, cgroups.back().directory);
  std::uint64_t lowest = KernelFile("/proc/meminfo").number_of("MemTotal:").value_or(UINT64_MAX / 1024) * 1024;
  for (const Cgroup& cgroup : cgroups) {
    if (const auto limit = cgroup.limit(); limit && *limit < lowest) {
      lowest = *limit;
      limited_.push_back(cgroup);
    }
  }
  while (limited_.size() > profile::most_limit_readings - first_cgroup) limited_.erase(limited_.begin());
  for (std::size_t i = 0; i < limited_.size(); ++i) {
    // By its inode, because its path differs between containers.
    struct stat status{};
    stat(limited_[i].directory.c_str(), &status);
    heartbeat_.limits[first_cgroup + i] = {0, 0, static_cast<std::uint32_t>(LimitKind::cgroup),
                                           static_cast<std::uint32_t>(status.st_ino)};
  }
}

const profile::Heartbeat& HostMemory::read(bool thorough) {
  const KernelFile statm("/proc/self/statm");
  const auto bytes = [&](int word) { return statm.number_at(word).value_or(0) * sysconf(_SC_PAGESIZE); };
  heartbeat_.alive_ns = now_ns();
  heartbeat_.resident = bytes(1);
  resident_high_ = std::max(resident_high_, heartbeat_.resident);
  heartbeat_.anonymous = heartbeat_.resident - std::min(bytes(2), heartbeat_.resident);
  heartbeat_.limits[address_space] = own_limit(LimitKind::address_space, RLIMIT_AS, bytes(0));
  heartbeat_.limits[data] = own_limit(LimitKind::data, RLIMIT_DATA, bytes(5));

  constexpr std::uint64_t much = 4U << 20U;
  const bool moved =
      std::max(heartbeat_.resident, resident_then_) - std::min(heartbeat_.resident, resident_then_) >= much;
  if (thorough || moved || std::abs(heartbeat_.alive_ns - shared_read_ns_) >= 1'000'000'000) read_shared();
  return heartbeat_;
}

void HostMemory::read_shared() {
  shared_read_ns_ = heartbeat_.alive_ns;
  resident_then_ = heartbeat_.resident;
  heartbeat_.most_resident = KernelFile("/proc/self/status").number_of("VmHWM:").value_or(0) * 1024;
  heartbeat_.memory_kills = memory_kills_in(profile::path_in(heartbeat_.cgroup)).value_or(0);

  const KernelFile memory("/proc/meminfo");
  const auto all = memory.number_of("MemTotal:"), available = memory.number_of("MemAvailable:");
  if (all && available) {
    heartbeat_.limits[machine] = {*all * 1024, (*all - std::min(*all, *available)) * 1024,
                                  static_cast<std::uint32_t>(LimitKind::machine)};
  }
  for (std::size_t i = 0; i < limited_.size(); ++i) {
    profile::LimitReading& limit = heartbeat_.limits[first_cgroup + i];
    const auto usage = limited_[i].usage();
    limit.bytes = usage ? limited_[i].limit().value_or(0) : 0;
    limit.used = usage.value_or(0);
  }
}

std::uint64_t HostMemory::take_resident_high() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto record = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
  const bool is_new = record > std::exchange(record_, record).value_or(record);
  return std::max(std::exchange(resident_high_, heartbeat_.resident), is_new ? record : 0);
}

HostMemory::Events HostMemory::news(bool charge) {
  Events events;
  for (std::size_t i = 0; i < heartbeat_.limits.size(); ++i) {
    const profile::LimitReading &now = heartbeat_.limits[i], &told = told_.limits[i];
    if (now.bytes == told.bytes && now.used == told.used) continue;
    events.push_back({now.used, now.bytes, {now.id, Kind::limit, LAYERMEM_HOST, static_cast<std::uint8_t>(now.kind)}});
  }
  told_.limits = heartbeat_.limits;
  if (!charge || heartbeat_.resident == 0) return events;
  if (std::exchange(told_.most_resident, heartbeat_.most_resident) != heartbeat_.most_resident) {
    events.push_back({0, heartbeat_.most_resident, {.kind = Kind::most_charged, .space = LAYERMEM_HOST}});
  }
  events.push_back({heartbeat_.anonymous,
                    heartbeat_.resident,
                    {0, Kind::charge, LAYERMEM_HOST, static_cast<std::uint8_t>(journal::ChargeDetail::anonymous)}});
  return events;
}

}  // namespace layermem::recorder
