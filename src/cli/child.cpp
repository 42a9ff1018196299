#include "cli/child.hpp"

#include "support/proc.hpp"
#include "support/text.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>

namespace layermem::cli {
namespace {

[[noreturn]] void fail_to_start(const std::string& program, int error) {
  warn(program + ": cannot run it: " + std::generic_category().message(error));
  _exit(error == ENOENT ? 127 : 126);
}

Exit wait_and_forward(pid_t child, const sigset_t& signals, const std::function<void(int)>& wait) {
  const int pending = wait ? signalfd(-1, &signals, SFD_CLOEXEC) : -1;
  for (Exit exit{child};;) {
    if (pending >= 0) wait(pending);
    siginfo_t info{};
    const int signal = sigwaitinfo(&signals, &info);
    if (rusage usage{}; signal == SIGCHLD && wait4(child, &exit.status, WNOHANG, &usage) == child) {
      exit.most_resident_bytes = usage.ru_maxrss * 1024;
      return exit;
    }
    if (exit.signalled_ns == 0 && (signal == SIGTERM || signal == SIGINT)) exit.signalled_ns = now_ns();
    // The terminal has sent its signals to the whole process group already, and the child knows of its own.
    const bool child_has_it =
        (info.si_code == SI_KERNEL && signal != SIGHUP && signal != SIGALRM) || info.si_pid == child;
    if (signal > 0 && signal != SIGCHLD && !child_has_it) kill(child, signal);
  }
}

}  // namespace

Exit run_child(const std::vector<std::string>& command, const std::function<void(int)>& wait) {
  std::vector<char*> argv;
  argv.reserve(command.size() + 1);
  for (const std::string& word : command) argv.push_back(const_cast<char*>(word.c_str()));
  argv.push_back(nullptr);

  sigset_t signals, before;
  sigemptyset(&signals);
  for (const int signal :
       {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU, SIGCONT}) {
    sigaddset(&signals, signal);
  }
  sigprocmask(SIG_BLOCK, &signals, &before);
  const auto on_child = std::signal(SIGCHLD, SIG_DFL);  // if it were ignored, there would be no status to wait for

  std::array<int, 2> errors{};  // closes without a word if exec succeeds
  const pid_t child = pipe2(errors.data(), O_CLOEXEC) == 0 ? fork() : -1;
  if (child < 0) fail_to_start(command.front(), errno);
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // the one signal that cannot be passed on
    std::signal(SIGCHLD, on_child);
    sigprocmask(SIG_SETMASK, &before, nullptr);
    execvp(argv.front(), argv.data());
    const int error = errno;
    _exit(write(errors[1], &error, sizeof error) < 0 ? 126 : 127);
  }
  close(errors[1]);
  if (int error = 0; read(errors[0], &error, sizeof error) > 0) fail_to_start(command.front(), error);
  close(errors[0]);
  return wait_and_forward(child, signals, wait);
}

void run_detached(const std::function<void()>& work) {
  const pid_t child = fork();
  if (child > 0) {
    waitpid(child, nullptr, 0);
    return;
  }
  if (child == 0) setsid();
  try {
    work();
  } catch (const std::exception& error) {
    warn(error.what());
  }
  if (child == 0) _exit(0);
}

int end_like(int wait_status) {
  if (WIFEXITED(wait_status)) return WEXITSTATUS(wait_status);
  const int signal = WTERMSIG(wait_status);
  const rlimit no_core{};  // it would overwrite the program's
  setrlimit(RLIMIT_CORE, &no_core);
  std::signal(signal, SIG_DFL);
  sigset_t only;
  sigemptyset(&only);
  sigaddset(&only, signal);
  sigprocmask(SIG_UNBLOCK, &only, nullptr);
  std::raise(signal);
  return 128 + signal;
}

}  // namespace layermem::cli
