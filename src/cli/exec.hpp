// `run` becomes its program, so signals, the terminal and the exit status need no passing on.
#pragma once

#include <functional>
#include <string>
#include <vector>

namespace layermem::cli {

/// Replaces this process by `command`. If that fails, it says why and exits with 127 or 126, as a shell does.
///
/// Once the command has started, `watch` runs in a process that the command cannot wait for. That process has a session
/// of its own and blocks every signal. Of the open files it has only standard error and those in `kept`.
[[noreturn]] void exec_with_watcher(const std::vector<std::string>& command, const std::vector<int>& kept,
                                    const std::function<void()>& watch);

}  // namespace layermem::cli
