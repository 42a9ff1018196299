#include "cli/witness.hpp"

#include "profile/live_file.hpp"
#include "profile/outcome.hpp"
#include "support/proc.hpp"
#include "support/text.hpp"

#include <poll.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>

namespace layermem::cli {
namespace {

namespace fs = std::filesystem;

struct Ended {
  fs::path path;
  profile::Profile profile;
  Ending ending;
};

/// A cgroup counts its kills, but does not say of whom. Each goes to the first process that could have been the victim.
void attribute_kills(std::vector<Ended>& ended, const Exit& exit) {
  std::ranges::sort(ended, {}, [](const Ended& process) { return process.ending.time_ns; });
  std::map<std::string_view, std::uint64_t> attributed;
  for (auto& [path, profile, ending] : ended) {
    const bool was_asked_to_end = exit.signalled_ns != 0 && exit.signalled_ns <= ending.time_ns;
    if (!profile.vitals || profile.checkpoint.figures.state != State::running || ending.exit_status ||
        ending.signal.value_or(SIGKILL) != SIGKILL || was_asked_to_end) {
      continue;
    }
    const std::string_view cgroup = profile::path_in(profile.vitals->cgroup);
    const std::uint64_t accounted_for = std::max(attributed[cgroup], profile.vitals->memory_kills);
    ending.killed_for_memory = memory_kills_in(cgroup).value_or(0) > accounted_for;
    if (ending.killed_for_memory) attributed[cgroup] = accounted_for + 1;
  }
}

}  // namespace

Witness::Witness(fs::path directory, bool outside_launcher)
    : directory_(std::move(directory)), outside_launcher_(outside_launcher), started_ns_(now_ns()) {}

Witness::~Witness() {
  for (const auto& [pid, descriptor] : watched_) close(descriptor);
}

/// By name, so that each of thousands of ranks does not open every file.
std::vector<fs::path> Witness::profiles_of_node() const {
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

void Witness::look_for_processes() {
  for (const fs::path& path : profiles_of_node()) {
    if (!seen_.insert(path).second) continue;
    try {
      const profile::Identity identity = profile::read_header(path).identity;
      if (identity.started_ns < started_ns_ || watched_.contains(identity.pid)) continue;
      const auto descriptor = static_cast<int>(syscall(SYS_pidfd_open, identity.pid, 0));
      if (descriptor >= 0) watched_[identity.pid] = descriptor;
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it has been renamed, and is found under its new name
    }
  }
}

void Witness::watch_until(int descriptor) {
  for (;;) {
    std::vector<pollfd> waits{{descriptor, POLLIN, 0}};
    for (const auto& [pid, process] : watched_) waits.push_back({process, POLLIN, 0});
    const std::int64_t elapsed_ms = (now_ns() - started_ns_) / 1'000'000;
    const auto interval_ms = static_cast<int>(std::clamp<std::int64_t>(elapsed_ms / 32, 10, 1000));
    const int ready = poll(waits.data(), waits.size(), outside_launcher_ ? interval_ms : -1);
    const std::int64_t now = now_ns();
    auto process = watched_.begin();
    for (const pollfd& wait : std::span(waits).subspan(1)) {
      if (wait.revents != 0) {
        close(wait.fd);
        ended_ns_[process->first] = now;
      }
      process = wait.revents != 0 ? watched_.erase(process) : std::next(process);
    }
    if (waits.front().revents != 0) return;
    if (ready == 0) look_for_processes();
  }
}

std::vector<fs::path> Witness::seal_profiles(const Exit& exit) {
  const std::int64_t now = now_ns();
  const auto child = static_cast<std::uint32_t>(exit.pid);
  std::vector<Ended> ended;
  for (const fs::path& path : profiles_of_node()) {
    try {
      const profile::Header header = profile::read_header(path);
      const profile::Identity& identity = header.identity;
      const bool is_child = identity.pid == child;
      const bool is_ours = is_child || outside_launcher_ || std::ranges::count(identity.ancestors, child) != 0;
      if (identity.started_ns < started_ns_ || (is_settled(header) && exit.status == 0) || !is_ours) {
        continue;
      }
      profile::Profile profile = profile::read_profile(path);
      if (profile.is_running || !profile.damage.empty()) continue;
      RankFigures& figures = profile.checkpoint.figures;
      Ending ending = figures.ending.value_or(Ending{});
      if (!ending.witnessed && (is_child || !outside_launcher_ || ended_ns_.contains(identity.pid))) {
        ending.witnessed = true;
        ending.time_ns = std::max(ending.time_ns, ended_ns_.contains(identity.pid) ? ended_ns_[identity.pid] : now);
      }
      if (is_child && WIFEXITED(exit.status)) ending.exit_status = WEXITSTATUS(exit.status);
      if (is_child && WIFSIGNALED(exit.status)) ending.signal = WTERMSIG(exit.status);
      profile.checkpoint.progress.reset();
      ended.push_back({path, std::move(profile), ending});
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a report names the damage
    }
  }

  attribute_kills(ended, exit);
  std::vector<fs::path> dead;
  for (auto& [path, profile, ending] : ended) {
    RankFigures& figures = profile.checkpoint.figures;
    figures.ending = ending;
    // The last reading was before the pages that killed it.
    if (ending.killed_for_memory && profile.header.identity.pid == child) {
      std::optional<Bytes>& most = figures.spaces.front().most_charged_bytes;
      most = std::max(most.value_or(0), exit.most_resident_bytes);
    }
    const bool went_well = figures.state == State::finished && ending.exit_status.value_or(0) == 0 &&
                           (!ending.signal || figures.failures.empty());
    if (went_well && is_settled(profile.header)) continue;
    if (!went_well) dead.push_back(path);
    try {
      profile::seal(path, std::move(profile));
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the file still reads, without the ending
    }
  }
  return dead;
}

}  // namespace layermem::cli
