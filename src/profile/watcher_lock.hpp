// The watcher of `layermem run` completes profiles after its job has gone, when the next command may be reading them.
// It holds a lock on the run's directory until it is done: on one byte, whose offset names the job.
#pragma once

#include <filesystem>

namespace layermem::profile {

/// For a job that has this process's id. Returns the descriptor that holds the lock, or -1.
int lock_for_watcher(const std::filesystem::path& directory);

/// Waits for the watchers on this node whose jobs have gone, but no longer than ten seconds.
void wait_for_watchers(const std::filesystem::path& directory);

}  // namespace layermem::profile
