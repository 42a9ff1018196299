#include "profile/run.hpp"

#include "profile/file.hpp"
#include "profile/reader.hpp"
#include "profile/watcher_lock.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <set>
#include <tuple>

namespace layermem::profile {
namespace {

namespace fs = std::filesystem;

struct Candidate {
  fs::path path;
  Identity identity;
};

struct Directory {
  fs::path path;
  std::vector<Candidate> profiles;
  std::map<fs::path, std::string> errors;  // of the files that are named as layermem names its own
  std::vector<fs::path> strays;            // the others that are no profiles, and copies
  std::int64_t newest_ns = 0;
};

std::vector<fs::path> entries_of(const fs::path& directory, std::error_code& error) {
  std::vector<fs::path> paths;
  for (fs::directory_iterator it(directory, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    paths.push_back(it->path());
  }
  std::ranges::sort(paths);
  return paths;
}

/// Of a file and its copies, the one that has its process's id at the end of its name is read.
void drop_copies(Directory& directory) {
  std::ranges::stable_partition(directory.profiles, [](const Candidate& each) {
    return each.path.stem().string().ends_with("-" + std::to_string(each.identity.pid));
  });
  std::set<std::tuple<std::uint64_t, int, std::uint32_t, std::int64_t>> recordings;
  for (Candidate& each : std::exchange(directory.profiles, {})) {
    const Identity& identity = each.identity;
    if (recordings.emplace(identity.job, identity.rank, identity.pid, identity.started_ns).second) {
      directory.profiles.push_back(std::move(each));
    } else {
      directory.strays.push_back(std::move(each.path));
    }
  }
}

Directory scan(const fs::path& where, const std::vector<fs::path>& entries) {
  Directory directory{where};
  std::int64_t modified_ns = 0;
  for (const fs::path& path : entries) {
    if (path.extension() != extension) continue;
    try {
      directory.profiles.push_back({path, read_header(path).identity});
      directory.newest_ns = std::max(directory.newest_ns, directory.profiles.back().identity.started_ns);
    } catch (const Error& error) {
      struct stat status{};
      if (lstat(path.c_str(), &status) != 0) continue;  // its process has renamed it
      if (const std::string name = path.filename(); name.starts_with("rank-") || name.starts_with("program-")) {
        directory.errors[path] = error.what();
        modified_ns = std::max(modified_ns, status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec);
      } else {
        directory.strays.push_back(path);
      }
    }
  }
  drop_copies(directory);
  // A file's time changes when it is copied. It counts only so that a run that is wholly unreadable is not passed over.
  if (directory.profiles.empty()) directory.newest_ns = modified_ns;
  return directory;
}

std::string about_strays(std::vector<fs::path> strays) {
  constexpr std::size_t most_named = 3;
  const std::size_t count = strays.size();
  std::ranges::sort(strays);
  strays.resize(std::min(count, most_named));
  return "Left out " + counted(count, "stray file") + ": " +
         absl::StrJoin(strays, ", ", [](std::string* text, const fs::path& path) { *text += path.string(); }) +
         (count > most_named ? ", ..." : "");
}

bool is_same_job(const Identity& a, const Identity& b) {
  return a.job == b.job && (a.world_size == b.world_size || a.lacks_size != 0 || b.lacks_size != 0);
}

/// A script that spawns its own ranks may run the model too, and then takes itself for the only rank.
void drop_spawners(std::vector<Candidate>& profiles) {
  std::set<std::uint32_t> above_ranks;
  for (const auto& [path, identity] : profiles) {
    if (identity.job == 0 && identity.world_size > 1)
      above_ranks.insert(identity.ancestors.begin(), identity.ancestors.end());
  }
  std::erase_if(profiles, [&](const Candidate& candidate) {
    const Identity& identity = candidate.identity;
    return identity.job == 0 && identity.world_size == 1 && above_ranks.contains(identity.pid);
  });
}

/// Leaves the files that may be ranks, oldest first: not a shell or launcher around a participant, nor a subprocess
/// that inherited a participant's rank.
void keep_ranks(std::vector<Candidate>& profiles) {
  std::ranges::stable_sort(profiles, {}, [](const Candidate& c) { return c.identity.started_ns; });
  using Process = std::tuple<std::uint64_t, int, std::uint32_t>;  // with its job and rank, as pids repeat across nodes
  std::set<Process> participants, around_participants;
  const Identity* leader = &profiles.front().identity;
  for (const auto& [path, identity] : profiles) {
    if (identity.origin >= leader->origin) leader = &identity;
    if (identity.origin != Origin::participant) continue;
    participants.emplace(identity.job, identity.rank, identity.pid);
    around_participants.emplace(identity.job, identity.rank, identity.pid);
    for (const std::uint32_t pid : identity.ancestors) around_participants.emplace(identity.job, identity.rank, pid);
  }

  std::erase_if(profiles, [&, leader = *leader](const Candidate& candidate) {
    const Identity& identity = candidate.identity;
    if (identity.origin == Origin::participant) {
      return std::ranges::any_of(identity.ancestors, [&](std::uint32_t pid) {
        return pid != identity.pid && participants.contains({identity.job, identity.rank, pid});
      });
    }
    // Beside participants, this may be a rank that ended before its first layer.
    return (identity.origin != leader.origin && !is_same_job(identity, leader)) ||
           around_participants.contains({identity.job, identity.rank, identity.pid});
  });
}

/// By rank. Where a rank comes twice, another job or attempt has begun. A rank that the earlier attempt lacked may have
/// begun it already, which shows in its agent's count of restarts.
std::map<int, const Candidate*> latest_attempt(const std::vector<Candidate>& oldest_first, const Identity& job) {
  std::map<int, const Candidate*> ranks;
  std::set<int> kept;  // from before the last rank that came twice
  for (const Candidate& candidate : oldest_first) {
    const Identity& identity = candidate.identity;
    if (!is_same_job(identity, job)) continue;
    if (const auto before = ranks.find(identity.rank); before != ranks.end() && kept.erase(identity.rank) == 0) {
      const bool has_restarted = before->second->identity.restarts < identity.restarts;
      std::erase_if(ranks, [&](const auto& entry) {
        const Identity& other = entry.second->identity;
        return !has_restarted || other.restarts != identity.restarts || other.ancestors[0] != identity.ancestors[0];
      });
      kept.clear();
      for (const auto& [rank, its] : ranks) kept.insert(rank);
    }
    ranks[identity.rank] = &candidate;
  }
  return ranks;
}

/// The ranks of the job that started last. A directory holds several jobs if one script ran them all, or if a run id
/// was used again.
RunFiles newest_job(const std::vector<Candidate>& all) {
  std::vector<Candidate> profiles = all;
  drop_spawners(profiles);
  keep_ranks(profiles);
  if (profiles.empty()) profiles = all;  // process ids have been reused
  const Identity newest = profiles.back().identity;

  RunFiles run;
  bool has_size = false;
  for (const auto& [rank, candidate] : latest_attempt(profiles, newest)) {
    run.by_rank[rank] = candidate->path;
    run.world_size = std::max(run.world_size, candidate->identity.world_size);
    has_size |= candidate->identity.lacks_size == 0;
  }
  if (!has_size) {
    run.notices.push_back("The launcher gave no count of ranks, so any above rank " +
                          std::to_string(run.world_size - 1) + " would be missing unnoticed.");
  }
  for (int rank = 0; rank < run.world_size; ++rank) {
    if (!run.by_rank.contains(rank)) run.missing_ranks.push_back(rank);
  }
  if (const std::size_t others = profiles.size() - run.by_rank.size(); others != 0) {
    run.notices.push_back(profiles.back().path.parent_path().string() + ": left out " + counted(others, "profile") +
                          " of other jobs; name a file to read it");
  }
  if (!run.missing_ranks.empty() && newest.job == 0) {
    run.notices.emplace_back("Ranks that no known launcher started share a run only under the same LAYERMEM_RUN_ID.");
  }
  return run;
}

}  // namespace

bool has_profile(const fs::path& directory) {
  std::error_code error;
  const auto is_profile = [](const fs::path& path) {
    return path.extension() == extension && !path.filename().string().starts_with('.');
  };
  return std::ranges::any_of(entries_of(directory, error), [&](const fs::path& entry) {
    return is_profile(entry) || std::ranges::any_of(entries_of(entry, error), is_profile);
  });
}

RunFiles find_run(const fs::path& typed) {
  const fs::path path = expand_home(typed);
  std::error_code error;
  if (fs::is_regular_file(path, error)) {
    wait_for_watchers(fs::absolute(path, error).parent_path());
    const Identity identity = read_header(path).identity;
    return {{{identity.rank, path}}, identity.world_size};
  }

  const std::vector<fs::path> entries = entries_of(path, error);
  if (error) fail(path, "read", error.value());
  Directory newest = scan(path, entries);
  std::vector<fs::path> strays = std::exchange(newest.strays, {});
  for (const fs::path& entry : entries) {
    Directory other = scan(entry, entries_of(entry, error));
    std::ranges::copy(other.strays, std::back_inserter(strays));
    // What lies loose beside runs is a run only if it can be read.
    const bool is_newer = other.newest_ns >= newest.newest_ns || (newest.path == path && newest.profiles.empty());
    if (is_newer && (!other.profiles.empty() || !other.errors.empty())) std::swap(newest, other);
    for (const auto& [file, cause] : other.errors) strays.push_back(file);
    if (other.path == path) std::ranges::transform(other.profiles, std::back_inserter(strays), &Candidate::path);
  }
  if (newest.profiles.empty() && !newest.errors.empty()) throw Error(newest.errors.begin()->second);
  if (newest.profiles.empty()) {
    throw Error(path.string() + ": no profile there; record one with layermem run" +
                (strays.empty() ? "" : ". " + about_strays(strays)));
  }

  wait_for_watchers(newest.path);
  RunFiles run = newest_job(newest.profiles);
  for (const auto& [file, cause] : newest.errors) run.notices.push_back(cause);
  if (!strays.empty()) run.notices.push_back(about_strays(strays));
  return run;
}

}  // namespace layermem::profile
