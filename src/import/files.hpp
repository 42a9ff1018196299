// Finds and reads a run's files, whether they are profiles or PyTorch's memory snapshots. Functions throw Error.
#pragma once

#include "import/replay.hpp"
#include "profile/reader.hpp"
#include "profile/run.hpp"

namespace layermem::importing {

/// By its first bytes, or else by its name.
bool is_snapshot(const std::filesystem::path& file);

/// As profile::find_run. `typed` may also be a snapshot, or a folder that has snapshots and no profile.
profile::RunFiles find_run(const std::filesystem::path& typed);

/// One of the files of `find_run`, with its state decided. `steps` holds only for a snapshot.
profile::Profile read_rank(const std::filesystem::path& file, int rank, Steps steps = Steps::found);

}  // namespace layermem::importing
