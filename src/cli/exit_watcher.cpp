#include "cli/exit_watcher.hpp"

#include "profile/live_file.hpp"
#include "profile/outcome.hpp"
#include "support/proc.hpp"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

namespace layermem::cli {

namespace fs = std::filesystem;

struct ExitWatcher::Ended {
  fs::path path;
  profile::Profile profile;
  Ending ending;
  const WatchedProcess* process;  // null if it came and went unseen
};

ExitWatcher::ExitWatcher(fs::path directory, bool outside_launcher)
    : directory_(std::move(directory)), outside_launcher_(outside_launcher), started_ns_(now_ns()), job_(getpid()) {
  processes_.try_emplace(job_, job_);
}

std::vector<fs::path> ExitWatcher::watch() {
  for (std::int64_t next_search_ns = 0; !job().ended_ns;) {
    wait_briefly();
    for (auto& [pid, process] : processes_) process.look();
    for (auto each = processes_.begin(); each != processes_.end();) {
      const bool is_done = each->first != job_ && each->second.is_gone && !job().ended_ns;
      if (is_done) finalize_profiles(each->first);
      each = is_done ? processes_.erase(each) : std::next(each);
    }
    // Under a launcher, thousands of ranks would list one directory.
    if (const std::int64_t now = now_ns(); outside_launcher_ && now >= next_search_ns) {
      look_for_processes();
      next_search_ns = now + std::min<std::int64_t>((now - started_ns_) / 32, 1'000'000'000);
    }
  }
  // A launcher may kill this process as soon as the job is gone, so this does not wait for that.
  finalize_profiles(std::nullopt);
  return dead_;
}

void ExitWatcher::wait_briefly() const {
  constexpr int interval_ms = 20;
  std::vector<pollfd> waits;
  waits.reserve(processes_.size());
  for (const auto& [pid, process] : processes_) waits.push_back({process.pidfd(), POLLIN, 0});
  poll(waits.data(), waits.size(), interval_ms);
}

/// By name, so that each of thousands of ranks does not open every file.
std::vector<fs::path> ExitWatcher::profiles_of_node() const {
  const std::string host = "-" + profile::host_name() + "-";
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator it(directory_, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    const fs::path& path = it->path();
    if (path.extension() == profile::extension && path.filename().string().find(host) != std::string::npos) {
      paths.push_back(path);
    }
  }
  return paths;
}

void ExitWatcher::look_for_processes() {
  for (const fs::path& path : profiles_of_node()) {
    if (pids_.contains(path)) continue;
    try {
      const profile::Identity identity = profile::read_header(path).identity;
      pids_[path] = identity.pid;
      if (identity.started_ns < started_ns_) continue;
      const auto [added, is_new] = processes_.try_emplace(identity.pid, identity.pid);
      if (is_new) added->second.look();
      if (is_new && added->second.is_gone && !added->second.status) processes_.erase(added);  // its end was missed
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has been renamed, and is found under its new name
    }
  }
}

std::optional<ExitWatcher::Ended> ExitWatcher::read_if_ended(const fs::path& path) try {
  const profile::Header header = profile::read_header(path);
  const profile::Identity& identity = header.identity;
  const bool is_ours = identity.pid == job_ || outside_launcher_ || std::ranges::count(identity.ancestors, job_) != 0;
  if (identity.started_ns < started_ns_ || !is_ours) return std::nullopt;
  job_finished_its_profile_ |= identity.pid == job_ && is_settled(header);
  const auto watched = processes_.find(identity.pid);
  const WatchedProcess* process = watched == processes_.end() || !watched->second.ended_ns ? nullptr : &watched->second;
  if (is_settled(header) && (process == nullptr ? job() : *process).status == 0) return std::nullopt;

  profile::Profile profile = profile::read_profile(path, identity.pid == job_);
  if (profile.is_running || !profile.damage.empty()) return std::nullopt;
  Ending ending = profile.state.figures.ending.value_or(Ending{});
  if (!ending.witnessed && (process != nullptr || !outside_launcher_)) {
    ending.witnessed = true;
    ending.time_ns = std::max(ending.time_ns, (process == nullptr ? job() : *process).ended_ns.value_or(0));
  }
  if (const std::optional<int> status = process == nullptr ? std::nullopt : process->status) {
    if (WIFEXITED(*status) && !ending.exit_status) ending.exit_status = WEXITSTATUS(*status);
    if (WIFSIGNALED(*status)) ending.signal = WTERMSIG(*status);
  }
  profile.state.progress.reset();
  return Ended{path, std::move(profile), ending, process};
} catch (const std::exception&) {  // a report names the damage
  return std::nullopt;
}

/// A cgroup counts its kills, but does not say of whom. Each goes to the first process that could have been the victim.
void ExitWatcher::attribute_kills(std::vector<Ended>& ended) {
  std::ranges::sort(ended, {}, [](const Ended& each) { return each.ending.time_ns; });
  for (auto& [path, profile, ending, process] : ended) {
    if (!profile.heartbeat || profile.state.figures.state != State::running || ending.exit_status ||
        ending.signal.value_or(SIGKILL) != SIGKILL) {
      continue;
    }
    const std::string cgroup(profile::path_in(profile.heartbeat->cgroup));
    const std::uint64_t accounted_for = std::max(
        {attributed_kills_[cgroup], profile.heartbeat->memory_kills, process == nullptr ? 0 : process->kills_survived});
    ending.killed_for_memory = memory_kills_in(cgroup).value_or(0) > accounted_for;
    if (ending.killed_for_memory) attributed_kills_[cgroup] = accounted_for + 1;
  }
}

void ExitWatcher::finalize_profiles(std::optional<std::uint32_t> pid) {
  std::vector<Ended> ended;
  for (const fs::path& path : profiles_of_node()) {
    if (finalized_.contains(path) || (pid && (!pids_.contains(path) || pids_[path] != *pid))) continue;
    if (std::optional<Ended> one = read_if_ended(path)) ended.push_back(std::move(*one));
  }
  attribute_kills(ended);
  for (auto& [path, profile, ending, process] : ended) {
    RankFigures& figures = profile.state.figures;
    figures.ending = ending;
    // Its own last reading was before the pages that killed it.
    if (ending.killed_for_memory && process != nullptr) {
      std::optional<Bytes>& most = figures.spaces.front().most_charged_bytes;
      most = std::max(most.value_or(0), process->most_resident_bytes);
    }
    const bool went_well = figures.state == State::finished && ending.exit_status.value_or(0) == 0 &&
                           (!ending.signal || figures.failures.empty());
    finalized_.insert(path);
    if (went_well && is_settled(profile.header)) continue;
    if (!went_well) dead_.push_back(path);
    try {
      profile::finalize(path, std::move(profile));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the file still reads, without the ending
    }
  }
}

}  // namespace layermem::cli
