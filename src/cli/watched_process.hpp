// The end of a process that is no child of this one.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace layermem::cli {

class WatchedProcess {
 public:
  explicit WatchedProcess(pid_t pid);
  WatchedProcess(const WatchedProcess&) = delete;
  WatchedProcess& operator=(const WatchedProcess&) = delete;
  ~WatchedProcess();

  /// Brings the members below up to date. Call it often: before Linux 6.15, the status can be read only from when the
  /// process begins to end until its parent has waited for it.
  void look();

  [[nodiscard]] std::vector<int> descriptors() const { return {stat_, pidfd_}; }
  /// It can be read once the process has ended. It is -1 before Linux 5.3.
  [[nodiscard]] int pidfd() const { return pidfd_; }

  /// When it was first seen to run no more code. The kernel may take seconds more to free its memory and its files.
  std::optional<std::int64_t> ended_ns;
  bool is_gone = false;
  std::optional<int> status;  // as from wait
  std::int64_t most_resident_bytes = 0;
  std::uint64_t kills_survived = 0;  // of those that its cgroup has counted for memory

 private:
  void count_kills();

  pid_t pid_;
  int stat_, pidfd_;
  std::string cgroup_;
  std::uint64_t kills_ = 0, looks_ = 0;
};

}  // namespace layermem::cli
