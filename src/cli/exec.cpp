#include "cli/exec.hpp"

#include "support/text.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>

namespace layermem::cli {
namespace {

/// A pipe or socket that the watcher held would not close when the program closed it.
void close_all_but(const std::vector<int>& kept) {
  std::vector<int> all;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd", error)) {
    all.push_back(std::stoi(entry.path().filename()));
  }
  for (const int descriptor : all) {
    if (descriptor != STDERR_FILENO && std::ranges::count(kept, descriptor) == 0) close(descriptor);
  }
}

bool adopts_orphans() {
  int is_subreaper = 0;
  prctl(PR_GET_CHILD_SUBREAPER, &is_subreaper);
  return getpid() == 1 || is_subreaper != 0;
}

/// A byte on `link` says that the watcher is ready, and one back that the exec has failed.
[[noreturn]] void be_watcher(int link, std::vector<int> kept, const std::function<void()>& watch) {
  try {
    prctl(PR_SET_NAME, "layermem-watch");
    kept.push_back(link);
    close_all_but(kept);
    if (char byte = 0; write(link, &byte, 1) == 1 && read(link, &byte, 1) == 0) watch();
  } catch (const std::exception& error) {
    warn(error.what());
  }
  _exit(0);
}

/// Returns the link to it, or -1.
int start_watcher(const std::vector<int>& kept, const std::function<void()>& watch) {
  std::array<int, 2> link{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, link.data()) != 0) return -1;
  // The watcher is a grandchild, unless that would come back as an ordinary child. This one raises no SIGCHLD, and a
  // plain wait does not see it.
  const bool stays = adopts_orphans();
  const auto child = static_cast<pid_t>(syscall(SYS_clone, 0, 0, 0, 0, 0));
  if (child == 0) {
    setsid();
    if (stays || fork() == 0) be_watcher(link[1], kept, watch);
    _exit(0);
  }
  close(link[1]);
  if (child > 0 && !stays) waitpid(child, nullptr, __WALL);
  char byte = 0;
  return read(link[0], &byte, 1) == 1 ? link[0] : -1;
}

}  // namespace

void exec_with_watcher(const std::vector<std::string>& command, const std::vector<int>& kept,
                       const std::function<void()>& watch) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);

  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &before);
  const int link = start_watcher(kept, watch);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (link < 0) warn("no process can be started to watch the job; it is recorded, but not how it ends");

  execvp(argv.front(), argv.data());
  const int error = errno;
  send(link, "", 1, MSG_NOSIGNAL);
  warn(command.front() + ": cannot run it: " + std::generic_category().message(error));
  _exit(error == ENOENT ? 127 : 126);
}

}  // namespace layermem::cli
