#include "profile/watcher_lock.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <thread>

namespace layermem::profile {
namespace {

constexpr off_t pid_range = off_t{1} << 24U;

/// Each namespace of process ids has its own range of offsets.
off_t first_offset() {
  struct stat space{};
  stat("/proc/self/ns/pid", &space);
  return static_cast<off_t>(space.st_ino & UINT32_MAX) * pid_range;
}

struct flock lock_of(short type, off_t begin, off_t end) {
  return {.l_type = type, .l_whence = SEEK_SET, .l_start = begin, .l_len = end - begin};
}

bool has_lock_of_ended_job(int directory, off_t begin, off_t end) {
  struct flock found = lock_of(F_WRLCK, begin, end);
  if (begin >= end || fcntl(directory, F_OFD_GETLK, &found) != 0 || found.l_type == F_UNLCK || found.l_len != 1) {
    return false;
  }
  return (kill(static_cast<pid_t>(found.l_start % pid_range), 0) != 0 && errno == ESRCH) ||
         has_lock_of_ended_job(directory, begin, found.l_start) ||
         has_lock_of_ended_job(directory, found.l_start + 1, end);
}

}  // namespace

int lock_for_watcher(const std::filesystem::path& directory) {
  const int descriptor = open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const off_t offset = first_offset() + getpid();
  struct flock lock = lock_of(F_RDLCK, offset, offset + 1);
  fcntl(descriptor, F_OFD_SETLK, &lock);
  return descriptor;
}

void wait_for_watchers(const std::filesystem::path& directory) {
  const int descriptor = open(directory.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const off_t first = first_offset();
  for (int tries = 0; tries < 5000 && has_lock_of_ended_job(descriptor, first + 1, first + pid_range); ++tries) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  close(descriptor);
}

}  // namespace layermem::profile
