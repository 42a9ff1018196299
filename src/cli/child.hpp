#pragma once

#include <string>
#include <vector>

namespace layermem::cli {

/// Runs `command`, passing signals on to it, and returns its wait status. If it cannot be started, says why and exits
/// with 127 or 126, as a shell does.
int run_child(const std::vector<std::string>& command);

/// Returns the exit status in `wait_status`, or dies of its signal.
int end_like(int wait_status);

}  // namespace layermem::cli
