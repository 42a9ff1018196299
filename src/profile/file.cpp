#include "profile/file.hpp"

#include "support/own_io.hpp"

#include <layermem/report.hpp>

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace layermem::profile {

void fail(const std::string& path, std::string_view action, int error) {
  throw Error(path + ": cannot " + std::string(action) + ": " + std::generic_category().message(error));
}

namespace {

/// Programs expect the low numbers for themselves: a closed standard stream, or a shell's `3>log`.
int out_of_the_way(int descriptor) {
  for (const int lowest : {512, 32}) {
    if (const int moved = descriptor < 0 ? -1 : fcntl(descriptor, F_DUPFD_CLOEXEC, lowest); moved >= 0) {
      close(descriptor);
      return moved;
    }
  }
  return descriptor;
}

}  // namespace

File::File(int descriptor, std::string path) : descriptor_(out_of_the_way(descriptor)), path_(std::move(path)) {
  if (descriptor_ < 0 || fstat(descriptor_, &opened_) != 0) fail(path_, "open", errno);
}

void File::reopen_if_lost(const std::string& path) {
  path_ = path;
  if (is_still_ours()) return;
  descriptor_ = out_of_the_way(open(path.c_str(), O_RDWR | O_CLOEXEC));
  if (descriptor_ < 0) fail(path_, "open", errno);
}

std::uint64_t File::size() const {
  struct stat now{};
  if (fstat(descriptor_, &now) != 0) fail(path_, "read", errno);
  return now.st_size;
}

bool File::is_deleted() const {
  struct stat now{};
  return fstat(descriptor_, &now) == 0 && now.st_dev == opened_.st_dev && now.st_ino == opened_.st_ino &&
         now.st_nlink == 0;
}

std::size_t File::read(void* into, std::size_t bytes, std::uint64_t offset) const {
  std::size_t done = 0;
  while (done < bytes) {
    const ssize_t count =
        pread(descriptor_, static_cast<char*>(into) + done, bytes - done, static_cast<off_t>(offset + done));
    if (counted_in(own_bytes_read, count) == 0) break;
    if (count < 0 && errno != EINTR) fail(path_, "read", errno);
    if (count > 0) done += count;
  }
  return done;
}

void File::write(std::string_view bytes, std::uint64_t offset) const {
  if (!is_still_ours()) fail(path_, "write", EBADF);
  check_size_limit(offset + bytes.size());
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (counted_in(own_bytes_written, count) <= 0) fail(path_, "write", errno);
    bytes.remove_prefix(count);
    offset += count;
  }
}

void File::allocate(std::uint64_t bytes) const {
  check_size_limit(bytes);
  int error = EINTR;
  while (error == EINTR) error = posix_fallocate(descriptor_, 0, static_cast<off_t>(bytes));
  if (error != 0) fail(path_, "write", error);
}

void File::check_and_close() {
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) fail(path_, "write", errno);
}

void File::close() {
  if (is_still_ours()) ::close(descriptor_);
  descriptor_ = -1;
}

/// A program may close every descriptor, and get this number for a file of its own.
bool File::is_still_ours() const {
  struct stat now{};
  return descriptor_ >= 0 && fstat(descriptor_, &now) == 0 && now.st_dev == opened_.st_dev &&
         now.st_ino == opened_.st_ino;
}

/// Writing past `ulimit -f` would raise SIGXFSZ.
void File::check_size_limit(std::uint64_t bytes) const {
  rlimit limit{};
  if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes > limit.rlim_cur) fail(path_, "write", EFBIG);
}

}  // namespace layermem::profile
