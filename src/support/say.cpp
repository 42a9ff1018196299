// Writing to standard error, which is the job's.
#include "support/own_io.hpp"
#include "support/text.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>

namespace layermem {
namespace {

constinit struct stat first_stderr{};
constinit int first_copies = 0;

bool is_first_stderr(int descriptor) {
  struct stat now{};
  return fstat(descriptor, &now) == 0 && now.st_dev == first_stderr.st_dev && now.st_ino == first_stderr.st_ino;
}

int copies_of_first_stderr() {
  int copies = 0;
  for (int descriptor = STDERR_FILENO + 1; descriptor < 128; ++descriptor)
    copies += is_first_stderr(descriptor) ? 1 : 0;
  return copies;
}

/// A descriptor that closes on exec was not inherited, so the job has opened it.
[[gnu::constructor(101)]] void note_stderr() {
  const int error = errno;
  if (fcntl(STDERR_FILENO, F_GETFD) == 0 && fstat(STDERR_FILENO, &first_stderr) == 0) {
    first_copies = copies_of_first_stderr();
  }
  errno = error;
}

bool is_log_of_stdout() {
  struct stat out{}, error{};
  return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &error) == 0 && S_ISREG(error.st_mode) &&
         out.st_dev == error.st_dev && out.st_ino == error.st_ino;
}

/// freopen leaves the stream fully buffered.
bool was_reopened() {
  constexpr int unbuffered = 0x2, line_buffered = 0x200;  // glibc's flags
  return (stderr->_flags & (unbuffered | line_buffered)) == 0 && fileno(stderr) == STDERR_FILENO;
}

/// A job that closes descriptor 2 gets that number for its next file or socket. So another file there must show signs
/// that the job has redirected on purpose.
bool has_stderr() {
  return has_first_stderr() || isatty(STDERR_FILENO) == 1 || is_log_of_stdout() || was_reopened() ||
         copies_of_first_stderr() > first_copies;
}

}  // namespace

bool has_first_stderr() { return is_first_stderr(STDERR_FILENO); }

// Not through stdio, whose locks and buffers are the program's.
void warn(std::string_view message) { say("layermem: " + printable(message) + "\n"); }

void say(std::string_view line) {
  constexpr int patience_ms = 1000;  // with a pipe that nobody reads
  if (pollfd out{STDERR_FILENO, POLLOUT, 0}; !has_stderr() || poll(&out, 1, patience_ms) <= 0) return;
  // A closed pipe, a full file or a terminal in the background would raise a signal in a job that never writes there.
  sigset_t signals, before;
  sigemptyset(&signals);
  for (const int signal : {SIGPIPE, SIGXFSZ, SIGTTOU}) sigaddset(&signals, signal);
  pthread_sigmask(SIG_BLOCK, &signals, &before);
  if (counted_in(own_bytes_written, write(STDERR_FILENO, line.data(), line.size())) < 0 &&
      (errno == EPIPE || errno == EFBIG)) {
    const timespec no_time{};
    sigtimedwait(&signals, nullptr, &no_time);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

}  // namespace layermem
