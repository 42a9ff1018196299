#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace layermem::cli {

struct Exit {
  pid_t pid = 0;
  int status = 0;                 // as from wait
  std::int64_t signalled_ns = 0;  // when it was first asked to end through this process; 0 if never
  std::int64_t most_resident_bytes = 0;
};

/// Runs `command`, passing signals on to it. If it cannot be started, says why and exits with 127 or 126, as a shell
/// does. `wait`, if given, must return once the descriptor that it is given can be read.
Exit run_child(const std::vector<std::string>& command, const std::function<void(int)>& wait = {});

/// Waits for `work`, which runs in a session of its own. It is finished even if a launcher kills this process's group
/// meanwhile, as mpirun does once its first rank has gone.
void run_detached(const std::function<void()>& work);

/// Returns the exit status in `wait_status`, or dies of its signal.
int end_like(int wait_status);

}  // namespace layermem::cli
