#include "cli/watched_process.hpp"

#include "support/cgroup.hpp"
#include "support/proc.hpp"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <csignal>

namespace layermem::cli {
namespace {

constexpr long pidfd_open_call = 434;  // on every architecture; older headers lack it

std::string directory_of(pid_t pid) { return pid == getpid() ? "/proc/self" : "/proc/" + std::to_string(pid); }

/// PIDFD_GET_INFO, which older headers lack.
std::optional<int> status_after_wait(int pidfd) {
  constexpr std::uint64_t has_exit = 1U << 3U;
  struct {
    std::uint64_t mask = has_exit;
    std::array<char, 52> ids{};
    std::int32_t status = 0;
  } info;
  const bool is_known = ioctl(pidfd, _IOWR(0xFF, 11, info), &info) == 0 && (info.mask & has_exit) != 0;
  return is_known ? std::optional(info.status) : std::nullopt;
}

/// Of /proc/PID/stat.
struct Stat {
  explicit Stat(const std::string& text) {
    // The third field follows the name, which may hold anything.
    const std::vector<std::string> words = absl::StrSplit(text.substr(text.rfind(')') + 1), ' ', absl::SkipEmpty());
    const auto field = [&](std::size_t number) {
      std::int64_t value = 0;
      return number - 3 < words.size() && absl::SimpleAtoi(words[number - 3], &value) ? value : 0;
    };
    constexpr std::int64_t exiting = 0x4, signalled = 0x400;  // PF_EXITING and PF_SIGNALED
    const auto code = static_cast<int>(field(52));
    // The code is 0 for a reader that may not trace the process, and a stopped process has the signal that stopped it.
    const bool is_stop = code == SIGSTOP || code == SIGTSTP || code == SIGTTIN || code == SIGTTOU;
    if (code != 0 || (field(9) & signalled) == 0) status = code;
    resident_bytes = field(24) * sysconf(_SC_PAGESIZE);
    is_zombie = !words.empty() && words.front() == "Z" && field(20) <= 1;
    // With a code of 0, only its first thread may have ended.
    has_ended = is_zombie || ((field(9) & exiting) != 0 && code != 0 && !is_stop);
    is_being_killed = (field(31) & (1 << (SIGKILL - 1))) != 0;
  }

  std::optional<int> status;
  std::int64_t resident_bytes;
  bool is_zombie, has_ended, is_being_killed;
};

}  // namespace

WatchedProcess::WatchedProcess(pid_t pid)
    : pid_(pid),
      stat_(open((directory_of(pid) + "/stat").c_str(), O_RDONLY | O_CLOEXEC)),
      pidfd_(static_cast<int>(syscall(pidfd_open_call, pid, 0))) {
  if (const std::vector<Cgroup> cgroups = cgroups_of(directory_of(pid)); !cgroups.empty()) {
    cgroup_ = cgroups.back().directory;
  }
}

WatchedProcess::~WatchedProcess() {
  for (const int descriptor : descriptors()) close(descriptor);
}

void WatchedProcess::look() {
  std::array<char, 2048> text{};
  if (pread(stat_, text.data(), text.size() - 1, 0) > 0) {
    const Stat stat(text.data());
    most_resident_bytes = std::max(most_resident_bytes, stat.resident_bytes);
    is_gone = stat.is_zombie;
    if (stat.has_ended && stat.status) status = stat.status;
    if (!stat.has_ended && !stat.is_being_killed) count_kills();
  } else {
    is_gone = errno == ESRCH || (kill(pid_, 0) != 0 && errno == ESRCH);
    if (is_gone && !status) status = status_after_wait(pidfd_);
  }
  if ((is_gone || status) && !ended_ns) ended_ns = now_ns();
}

/// The kernel counts a kill just before it sends the signal, so a count holds only some looks later.
void WatchedProcess::count_kills() {
  if (++looks_ % 8 == 0) kills_survived = std::exchange(kills_, memory_kills_in(cgroup_).value_or(0));
}

}  // namespace layermem::cli
