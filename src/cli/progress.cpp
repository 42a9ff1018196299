#include "cli/progress.hpp"

#include "cli/commands.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>

namespace layermem::cli {
namespace {

using namespace std::chrono_literals;

std::string bar_of(std::size_t done, std::size_t all, std::size_t tick) {
  constexpr std::size_t width = 24, length = 4;
  const std::size_t end = all < 2 ? tick % (width + length) : width * done / all;
  std::string bar;
  for (std::size_t i = 0; i < width; ++i) bar += i < end && (all >= 2 || i + length >= end) ? "█" : "░";
  return all < 2 ? bar : absl::StrFormat("%s %d/%d", bar, done, all);
}

}  // namespace

Progress::Progress(std::string task) : task_(std::move(task)) {
  // A job in the background leaves the terminal to the one in front.
  const pid_t front = tcgetpgrp(STDERR_FILENO);
  if (!is_terminal(STDERR_FILENO) || (front > 0 && front != getpgrp())) return;
  terminal_ = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3);
  sigset_t all, before;  // signals are for the main thread, which may wait for a child
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  try {
    thread_ = std::thread([this] { draw_until_done(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the work needs no bar
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

Progress::~Progress() {
  {
    const std::scoped_lock lock(mutex_);
    is_done_ = true;
  }
  finished_.notify_one();
  if (thread_.joinable()) thread_.join();
  if (terminal_ >= 0) close(terminal_);
}

void Progress::set(std::string task, std::size_t done, std::size_t all) {
  const std::scoped_lock lock(mutex_);
  std::tie(task_, done_, all_) = std::tuple(std::move(task), done, all);
}

void Progress::draw_until_done() {
  const auto draw = [&](const std::string& line) {
    winsize size{};
    const std::size_t width = ioctl(terminal_, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
    const std::string text = "\r" + std::string(head_of(printable(line), width - 1)) + "\x1b[K";
    return write(terminal_, text.data(), text.size()) >= 0;
  };
  std::unique_lock lock(mutex_);
  std::size_t tick = 0;
  while (!finished_.wait_for(lock, tick == 0 ? 1000ms : 100ms, [&] { return is_done_; })) {
    if (!draw(absl::StrFormat("%s  %s  %d s", task_, bar_of(done_, all_, tick), 1 + tick / 10))) return;
    ++tick;
  }
  if (tick != 0) draw("");
}

}  // namespace layermem::cli
