// What a process cannot record of its own end: when, how, and whether the kernel killed it for memory.
#pragma once

#include "cli/watched_process.hpp"

#include <filesystem>
#include <map>
#include <set>

namespace layermem::cli {

/// A profile that it cannot read or write stays as it is.
class ExitWatcher {
 public:
  /// Make it in the process that becomes the job. With `outside_launcher` the job may be a launcher, and every process
  /// of this node in `directory` is its.
  ExitWatcher(std::filesystem::path directory, bool outside_launcher);

  [[nodiscard]] const WatchedProcess& job() const { return processes_.at(job_); }
  [[nodiscard]] bool job_finished_its_profile() const { return job_finished_its_profile_; }

  /// Returns when the job has ended. It writes how each process ended into its profile, with its node-local journal.
  /// Returns the files of those that died.
  std::vector<std::filesystem::path> watch();

 private:
  struct Ended;

  [[nodiscard]] std::vector<std::filesystem::path> profiles_of_node() const;
  void look_for_processes();
  void wait_briefly() const;
  /// Nothing unless the file is of one of the job's processes, which has ended.
  [[nodiscard]] std::optional<Ended> read_if_ended(const std::filesystem::path& path);
  void attribute_kills(std::vector<Ended>& ended);
  /// Of one process, or of all.
  void finalize_profiles(std::optional<std::uint32_t> pid);

  std::filesystem::path directory_;
  bool outside_launcher_;
  std::int64_t started_ns_;
  std::uint32_t job_;
  std::map<std::uint32_t, WatchedProcess> processes_;  // by process id
  std::map<std::filesystem::path, std::uint32_t> pids_;
  std::map<std::string, std::uint64_t> attributed_kills_;  // by cgroup
  std::set<std::filesystem::path> finalized_;
  std::vector<std::filesystem::path> dead_;
  bool job_finished_its_profile_ = false;
};

}  // namespace layermem::cli
