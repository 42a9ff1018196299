#include "profile/run.hpp"

#include "profile/file.hpp"
#include "profile/reader.hpp"
#include "support/text.hpp"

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
  std::vector<Candidate> profiles;
  std::vector<std::string> errors;
  std::int64_t newest_ns = 0;

  [[nodiscard]] bool empty() const { return profiles.empty() && errors.empty(); }
};

std::vector<fs::path> entries_of(const fs::path& directory, std::error_code& error) {
  std::vector<fs::path> paths;
  for (fs::directory_iterator it(directory, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    paths.push_back(it->path());
  }
  std::ranges::sort(paths);
  return paths;
}

Directory scan(const std::vector<fs::path>& entries) {
  Directory directory;
  for (const fs::path& path : entries) {
    if (path.extension() != extension) continue;
    // A file's time changes when it is copied, so it counts only where the header cannot be read.
    std::int64_t started_ns = 0;
    try {
      directory.profiles.push_back({path, read_header(path).identity});
      started_ns = directory.profiles.back().identity.started_ns;
    } catch (const Error& error) {
      if (std::error_code ignored; !fs::exists(fs::symlink_status(path, ignored)))
        continue;  // its process has renamed it
      directory.errors.emplace_back(error.what());
      if (struct stat status{}; stat(path.c_str(), &status) == 0) {
        started_ns = status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec;
      }
    }
    directory.newest_ns = std::max(directory.newest_ns, started_ns);
  }
  return directory;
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
    const bool same_job = identity.job == leader.job && identity.world_size == leader.world_size;
    return (identity.origin != leader.origin && !same_job) ||
           around_participants.contains({identity.job, identity.rank, identity.pid});
  });
}

/// The ranks of the job that started last. A directory holds several jobs if one script ran them all, or if a run id
/// was used again; where a rank comes twice, another job has begun.
RunFiles newest_job(const std::vector<Candidate>& all) {
  std::vector<Candidate> profiles = all;
  drop_spawners(profiles);
  keep_ranks(profiles);
  if (profiles.empty()) profiles = all;  // process ids have been reused
  const Identity newest = profiles.back().identity;

  RunFiles run;
  for (const auto& [path, identity] : profiles) {
    if (identity.job != newest.job || identity.world_size != newest.world_size) continue;
    if (run.by_rank.contains(identity.rank)) run.by_rank.clear();
    run.by_rank[identity.rank] = path;
  }
  for (int rank = 0; rank < newest.world_size; ++rank) {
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
  const auto is_profile = [](const fs::path& path) { return path.extension() == extension; };
  return std::ranges::any_of(entries_of(directory, error), [&](const fs::path& entry) {
    return is_profile(entry) || std::ranges::any_of(entries_of(entry, error), is_profile);
  });
}

RunFiles find_run(const fs::path& path) {
  std::error_code error;
  if (fs::is_regular_file(path, error)) return {{{read_header(path).identity.rank, path}}, {}, {}};

  const std::vector<fs::path> entries = entries_of(path, error);
  if (error) fail(path, "read", error.value());
  Directory newest = scan(entries);
  if (newest.empty()) {
    for (const fs::path& entry : entries) {
      Directory run = scan(entries_of(entry, error));
      if (!run.empty() && run.newest_ns >= newest.newest_ns) newest = std::move(run);
    }
  }
  if (newest.empty()) throw Error(path.string() + ": no profile there; record one with layermem run");
  if (newest.profiles.empty()) throw Error(newest.errors.front());

  RunFiles run = newest_job(newest.profiles);
  run.notices.insert(run.notices.end(), newest.errors.begin(), newest.errors.end());
  return run;
}

}  // namespace layermem::profile
