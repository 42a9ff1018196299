// Finds the files that belong to one run.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace layermem::profile {

struct RunFiles {
  std::map<int, std::filesystem::path> by_rank;
  int world_size = 0;
  std::vector<int> missing_ranks{};
  std::vector<std::string> notices{};  // about files that were left out
};

/// Whether a directory, or one in it, has a file that is named like a profile.
bool has_profile(const std::filesystem::path& directory);

/// `typed` is an output directory, whose newest run is taken; a run's subdirectory; or one profile.
/// Throws Error if there is no profile to read.
RunFiles find_run(const std::filesystem::path& typed);

}  // namespace layermem::profile
