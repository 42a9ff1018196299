#include "recorder/host_parts.hpp"

#include "support/proc.hpp"

#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <ctime>

namespace layermem::recorder {

#if !__GLIBC_PREREQ(2, 33)
/// What is built for an older glibc may run on a newer one.
struct WideMallinfo {
  std::size_t earlier_fields[8], fordblks, keepcost;
};
[[gnu::weak, gnu::visibility("default")]] WideMallinfo wide_mallinfo() asm("mallinfo2");
#endif

namespace {

using journal::HostPart;

constexpr std::uint64_t kibibyte = 1024, mebibyte = kibibyte * kibibyte;

std::uint64_t free_heap_bytes() {
#if __GLIBC_PREREQ(2, 33)
  return mallinfo2().fordblks;
#else
  // The older call counts modulo 4 GiB.
  return wide_mallinfo != nullptr ? wide_mallinfo().fordblks : static_cast<unsigned>(mallinfo().fordblks);
#endif
}

journal::Event part_event(HostPart part, std::uint64_t bytes, int pid = 0) {
  return {0, bytes, {static_cast<std::uint32_t>(pid), journal::Kind::host_part, 0, static_cast<std::uint8_t>(part)}};
}

std::int64_t thread_ns() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

std::uint64_t distance_of(std::uint64_t a, std::uint64_t b) { return std::max(a, b) - std::min(a, b); }

KernelFile file_of(int pid, std::string_view name) {
  std::array<char, 32> directory{};
  const int length = std::snprintf(directory.data(), directory.size(), "/proc/%d/", pid);
  return KernelFile({directory.data(), static_cast<std::size_t>(length)}, name);
}

/// Fields of /proc/PID/stat, counted from its state, since the name before that may have spaces.
std::uint64_t stat_field(const KernelFile& stat, int field) {
  const std::string_view text = stat.text();
  return number_at(text.substr(text.rfind(')') + 1), field).value_or(0);
}
constexpr int minor_faults = 7, start_time = 19;

struct Mapped {
  std::uint64_t code = 0, files = 0, shared = 0;
};

/// A file is code if any of its mappings can be run.
Mapped mapped_now() {
  Mapped sums;
  std::uint64_t *sum = nullptr, inode = 0, bytes = 0;
  const auto end_file = [&] {
    if (sum != nullptr) *sum += bytes;
    bytes = 0;
  };
  for_each_line("/proc/self/smaps", [&](std::string_view line) {
    if (line.starts_with("Rss:")) bytes += number_at(line, 1).value_or(0) * kibibyte;
    if (line.starts_with("Anonymous:")) bytes -= std::min(bytes, number_at(line, 1).value_or(0) * kibibyte);
    const std::size_t space = line.find(' ');
    if (space == 0 || space + 4 >= line.size() || space == std::string_view::npos || line[space - 1] == ':') return;
    const std::string_view path = line.substr(std::min(line.find('/'), line.size()));
    if (const std::uint64_t next = number_at(line, 4).value_or(0); std::exchange(inode, next) != next) {
      end_file();
      const bool is_shared = path.starts_with("/dev/shm/") || path.starts_with("/dev/zero") ||
                             path.starts_with("/memfd:") || path.starts_with("/SYSV");
      const bool is_other = path.empty() || path.starts_with("/dev/");
      sum = path.find(profile::extension) != std::string_view::npos ? nullptr
            : is_shared                                             ? &sums.shared
            : is_other                                              ? nullptr
                                                                    : &sums.files;
    }
    if (sum == &sums.files && line[space + 3] == 'x') sum = &sums.code;
  });
  end_file();
  return sums;
}

}  // namespace

void Allowance::spend(absl::FunctionRef<void(bool)> work) {
  const auto now = static_cast<std::int64_t>(monotonic_ns());
  owed_ns_ = std::max<std::int64_t>(0, owed_ns_ - (now - std::exchange(at_ns_, now)) / one_in_);
  if (owed_ns_ >= burst_ns_) return;
  const std::int64_t start = thread_ns();
  work(owed_ns_ == 0);
  owed_ns_ += thread_ns() - start;
}

void HostParts::add_child(int pid, unsigned start_seconds) {
  children_start_until_ns_ =
      std::max(children_start_until_ns_, monotonic_ns() + start_seconds * std::uint64_t{1'000'000'000});
  const auto has_ended = [](const Child& child) {
    return stat_field(file_of(child.pid, "stat"), start_time) != child.started;
  };
  if (children_.size() == most_children)
    children_.erase(std::ranges::remove_if(children_, has_ended).begin(), children_.end());
  const std::uint64_t started = stat_field(file_of(pid, "stat"), start_time);
  if (started != 0 && children_.size() < most_children && std::ranges::count(children_, pid, &Child::pid) == 0)
    children_.push_back({pid, started});
}

HostParts::Events HostParts::news(const profile::Heartbeat& now) {
  Events events;
  if (now.resident == 0) return events;
  read_heap(events, now.anonymous);
  read_files(events, now.resident - now.anonymous);
  if (!children_.empty()) read_children(events);
  return events;
}

void HostParts::read_heap(Events& events, std::uint64_t anonymous) {
  heap_time_.spend([&](bool is_full) {
    if (!is_full && anonymous < anonymous_high_ + std::max(128 * kibibyte, anonymous / 4096)) return;
    anonymous_high_ = anonymous;
    events.push_back(part_event(HostPart::free_heap, free_heap_bytes()));
  });
}

void HostParts::read_files(Events& events, std::uint64_t of_files) {
  if (distance_of(of_files, files_when_told_) < mebibyte) return;
  file_time_.spend([&](bool /*is_full*/) {
    files_when_told_ = of_files;
    const std::uint64_t shared = KernelFile("/proc/self/status").number_of("RssShmem:").value_or(0) * kibibyte;
    if (distance_of(of_files, files_when_listed_) >= files_when_listed_ / 16) {
      files_when_listed_ = of_files;
      const Mapped mapped = mapped_now();
      shared_in_files_ = shared - std::min(shared, mapped.shared);
      events.push_back(part_event(HostPart::code, mapped.code));
      events.push_back(part_event(HostPart::mapped_files, mapped.files));
    }
    events.push_back(part_event(HostPart::shared, shared - std::min(shared, shared_in_files_)));
  });
}

/// A process comes by a page of its own only through a fault, and those are cheap to count.
void HostParts::read_children(Events& events) {
  child_time_.spend([&](bool is_full) {
    std::array<std::uint64_t, most_children> faults{};
    std::uint64_t new_faults = 0;
    const std::size_t before = children_.size();
    for (std::size_t i = 0; i < children_.size();) {
      const KernelFile stat = file_of(children_[i].pid, "stat");
      if (stat_field(stat, start_time) != children_[i].started) {
        children_.erase(children_.begin() + static_cast<std::ptrdiff_t>(i));
        continue;
      }
      faults.at(i) = stat_field(stat, minor_faults);
      new_faults += faults.at(i) - children_[i].faults;
      ++i;
    }
    const bool may_have_grown = new_faults * sysconf(_SC_PAGESIZE) >= std::max(8 * mebibyte, children_bytes_ / 5);
    if (!is_full && !may_have_grown && children_.size() == before) return;
    children_bytes_ = 0;
    for (std::size_t i = 0; i < children_.size(); ++i) {
      children_[i].faults = faults.at(i);
      const std::uint64_t bytes =
          file_of(children_[i].pid, "smaps_rollup").number_of("Private_Dirty:").value_or(0) * kibibyte;
      events.push_back(part_event(HostPart::child, bytes, children_[i].pid));
      children_bytes_ += bytes;
    }
    events.push_back(part_event(
        monotonic_ns() < children_start_until_ns_ ? HostPart::starting_children : HostPart::children, children_bytes_));
  });
}

}  // namespace layermem::recorder
