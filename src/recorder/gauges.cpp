#include "recorder/gauges.hpp"

#include "support/proc.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

namespace layermem::recorder {
namespace {

using journal::Kind;

// Places among the gauges.
constexpr std::size_t address_space = 0, data = 1, machine = 2, first_cgroup = 3;

profile::Gauge own_limit(LimitKind kind, decltype(RLIMIT_AS) resource, std::uint64_t used) {
  constexpr std::uint64_t unlimited = std::uint64_t{1} << 47U;
  rlimit limit{};
  if (getrlimit(resource, &limit) != 0 || limit.rlim_cur >= unlimited)
    return {.kind = static_cast<std::uint32_t>(kind)};
  return {limit.rlim_cur, used, static_cast<std::uint32_t>(kind)};
}

}  // namespace

Gauges::Gauges() {
  const std::vector<Cgroup> cgroups = cgroups_of();
  if (!cgroups.empty()) profile::set_path(vitals_.cgroup, cgroups.back().directory);
  std::uint64_t lowest = KernelFile("/proc/meminfo").number_of("MemTotal:").value_or(UINT64_MAX / 1024) * 1024;
  for (const Cgroup& cgroup : cgroups) {
    if (const auto limit = cgroup.limit(); limit && *limit < lowest) {
      lowest = *limit;
      limited_.push_back(cgroup);
    }
  }
  while (limited_.size() > profile::most_gauges - first_cgroup) limited_.erase(limited_.begin());
  for (std::size_t i = 0; i < limited_.size(); ++i) {
    // By its inode, because its path differs between containers.
    struct stat status{};
    stat(limited_[i].directory.c_str(), &status);
    vitals_.gauges[first_cgroup + i] = {0, 0, static_cast<std::uint32_t>(LimitKind::cgroup),
                                        static_cast<std::uint32_t>(status.st_ino)};
  }
}

const profile::Vitals& Gauges::read(bool thorough) {
  const KernelFile statm("/proc/self/statm");
  const auto bytes = [&](int word) { return statm.number_at(word).value_or(0) * sysconf(_SC_PAGESIZE); };
  vitals_.alive_ns = now_ns();
  vitals_.resident = bytes(1);
  resident_high_ = std::max(resident_high_, vitals_.resident);
  vitals_.anonymous = vitals_.resident - std::min(bytes(2), vitals_.resident);
  vitals_.gauges[address_space] = own_limit(LimitKind::address_space, RLIMIT_AS, bytes(0));
  vitals_.gauges[data] = own_limit(LimitKind::data, RLIMIT_DATA, bytes(5));

  constexpr std::uint64_t much = 4U << 20U;
  const bool moved = std::max(vitals_.resident, resident_then_) - std::min(vitals_.resident, resident_then_) >= much;
  if (thorough || moved || std::abs(vitals_.alive_ns - shared_read_ns_) >= 1'000'000'000) read_shared();
  return vitals_;
}

void Gauges::read_shared() {
  shared_read_ns_ = vitals_.alive_ns;
  resident_then_ = vitals_.resident;
  vitals_.most_resident = KernelFile("/proc/self/status").number_of("VmHWM:").value_or(0) * 1024;
  vitals_.memory_kills = memory_kills_in(profile::path_in(vitals_.cgroup)).value_or(0);

  const KernelFile memory("/proc/meminfo");
  const auto all = memory.number_of("MemTotal:"), available = memory.number_of("MemAvailable:");
  if (all && available) {
    vitals_.gauges[machine] = {*all * 1024, (*all - std::min(*all, *available)) * 1024,
                               static_cast<std::uint32_t>(LimitKind::machine)};
  }
  for (std::size_t i = 0; i < limited_.size(); ++i) {
    profile::Gauge& gauge = vitals_.gauges[first_cgroup + i];
    const auto usage = limited_[i].usage();
    gauge.bytes = usage ? limited_[i].limit().value_or(0) : 0;
    gauge.used = usage.value_or(0);
  }
}

std::uint64_t Gauges::take_resident_high() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  const auto record = static_cast<std::uint64_t>(usage.ru_maxrss) * 1024;
  const bool is_new = record > std::exchange(record_, record).value_or(record);
  return std::max(std::exchange(resident_high_, vitals_.resident), is_new ? record : 0);
}

Gauges::Events Gauges::news(bool charge) {
  Events events;
  for (std::size_t i = 0; i < vitals_.gauges.size(); ++i) {
    const profile::Gauge &now = vitals_.gauges[i], &told = told_.gauges[i];
    if (now.bytes == told.bytes && now.used == told.used) continue;
    events.push_back({now.used, now.bytes, {now.id, Kind::limit, LAYERMEM_HOST, static_cast<std::uint8_t>(now.kind)}});
  }
  told_.gauges = vitals_.gauges;
  if (!charge || vitals_.resident == 0) return events;
  if (std::exchange(told_.most_resident, vitals_.most_resident) != vitals_.most_resident) {
    events.push_back({0, vitals_.most_resident, {.kind = Kind::most_charged, .space = LAYERMEM_HOST}});
  }
  events.push_back({vitals_.anonymous,
                    vitals_.resident,
                    {0, Kind::charge, LAYERMEM_HOST, static_cast<std::uint8_t>(journal::ChargeDetail::anonymous)}});
  return events;
}

}  // namespace layermem::recorder
