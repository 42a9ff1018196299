#include "profile/live_file.hpp"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <filesystem>

namespace layermem::profile {
namespace {

constexpr int create_flags = O_RDWR | O_CLOEXEC;

/// On a network a mapping is slow, loses stores, or raises SIGBUS after a change from another node. Where writes are
/// copies, space cannot be taken ahead, so a full disk would raise it.
bool may_be_mapped(const File& file) {
  constexpr std::array<std::uint32_t, 11> unsafe{
      0x6969,      // NFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0xaad7aaea,  // PanFS
      0x00c36400,  // Ceph
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB2
      0x65735546,  // FUSE
      0x9123683e,  // Btrfs
      0x2fc12fc1,  // ZFS
  };
  struct statfs system{};
  return fstatfs(file.descriptor(), &system) == 0 &&
         std::ranges::count(unsafe, static_cast<std::uint32_t>(system.f_type)) == 0;
}

std::string temporary_name(const std::string& directory, const Identity& identity) {
  return absl::StrFormat("%s/.%s-%d-%d.tmp", directory, host_name(), getpid(), identity.started_ns);
}

/// Sets `path` if the file system has no nameless files.
int create(const std::string& directory, const std::string& temporary, Origin origin, mode_t mode, std::string& path) {
  if (origin == Origin::helper) {
    if (const int nameless = open(directory.c_str(), O_TMPFILE | create_flags, mode); nameless >= 0) return nameless;
  }
  path = temporary;
  return open(temporary.c_str(), O_CREAT | O_EXCL | create_flags, mode);
}

void write_header(const File& file, Header header) {
  header.header_hash = hash(header);
  // One write within a page: a kill cannot tear it.
  file.write({reinterpret_cast<const char*>(&header), sizeof header}, 0);
}

}  // namespace

std::string host_name() {
  utsname names{};
  uname(&names);
  std::string name = names.nodename;
  std::ranges::replace(name, '/', '_');
  return name;
}

LiveFile::LiveFile(const std::string& directory, const Identity& identity, mode_t mode)
    : header_{.identity = identity},
      temporary_(temporary_name(directory, identity)),
      file_(create(directory, temporary_, identity.origin, mode, path_), directory) {
  flock(file_.descriptor(), LOCK_EX | LOCK_NB);  // tells readers that this process is alive
}

LiveFile::~LiveFile() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
  if (path_ == temporary_) unlink(temporary_.c_str());
}

/// A mapping keeps the lock, whatever has become of the descriptor.
const File& LiveFile::file() {
  if (!path_.empty()) file_.reopen_if_lost(path_);
  return file_;
}

std::span<journal::Event> LiveFile::map_journal(std::uint64_t events) {
  if (!may_be_mapped(file_)) return {};
  const std::size_t bytes = journal_offset + events * sizeof(journal::Event);
  file_.allocate(bytes);
  void* address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor(), 0);
  if (address == MAP_FAILED) return {};
  madvise(address, bytes, MADV_DONTFORK);
  mapping_ = {static_cast<std::byte*>(address), bytes};
  header_.journal_events = events;
  return {reinterpret_cast<journal::Event*>(mapping_.data() + journal_offset), events};
}

void LiveFile::rename(const std::string& path) {
  const std::string self = "/proc/self/fd/" + std::to_string(file_.descriptor());
  if (path_.empty()) unlink(path.c_str());
  const int result = path_.empty() ? linkat(AT_FDCWD, self.c_str(), AT_FDCWD, path.c_str(), AT_SYMLINK_FOLLOW)
                                   : std::rename(path_.c_str(), path.c_str());
  if (result != 0) fail(path, "create", errno);
  path_ = path;
}

void LiveFile::set_identity(const Identity& identity) {
  header_.identity = identity;
  write_header(file(), header_);
}

void LiveFile::mark_stopped_early() {
  header_.stopped_early = 1;
  write_header(file(), header_);
}

void LiveFile::write_state(const Chunks& chunks, std::uint64_t most_bytes, std::uint64_t position) {
  // The first is small, and lies before the journal, where it survives a file's being cut short. A later one goes
  // before the present one if there is room, else after it: the file never holds more than about three.
  const std::uint64_t present = header_.state_offset, after_journal = end_of_journal(header_);
  std::uint64_t offset = present + header_.state_bytes;
  if (present < after_journal || after_journal + most_bytes <= present) offset = after_journal;
  if (present == 0 && first_state_offset + most_bytes <= journal_offset) offset = first_state_offset;
  Header header = header_;
  header.journal_position = position;
  header.state_offset = offset;
  header.state_bytes = 0;
  append(chunks, header, {});
}

void LiveFile::extend_state(const Chunks& chunks, std::uint64_t position) {
  Header header = header_;
  header.journal_position = position;
  append(chunks, header, hash_);
}

/// Nothing has changed until the header is written.
void LiveFile::append(const Chunks& chunks, Header header, const RunningHash& so_far) {
  const File& open = file();
  RunningHash hash = so_far;
  chunks([&](std::string_view bytes) {
    open.write(bytes, header.state_offset + header.state_bytes);
    header.state_bytes += bytes.size();
    hash.add(bytes);
  });
  header.state_hash = hash.value();
  write_header(open, header);
  header_ = header;
  hash_ = hash;
}

std::string LiveFile::read_state() {
  std::string bytes(header_.state_bytes, '\0');
  file().read(bytes.data(), bytes.size(), header_.state_offset);
  return bytes;
}

void LiveFile::write_heartbeat(Heartbeat heartbeat) {
  heartbeat.hash = hash(heartbeat);
  for (const std::uint64_t offset : heartbeat_offsets) {
    if (mapping_.empty()) {
      file().write({reinterpret_cast<const char*>(&heartbeat), sizeof heartbeat}, offset);
    } else {
      std::memcpy(&mapping_[offset], &heartbeat, sizeof heartbeat);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }
  }
}

void replace_file(const std::string& path, Header header, const std::string& state) {
  const std::string temporary = temporary_name(std::filesystem::absolute(path).parent_path(), header.identity);
  const absl::Cleanup remove = [&] { unlink(temporary.c_str()); };
  File file(open(temporary.c_str(), O_CREAT | O_TRUNC | create_flags, 0666), path);
  header.state_offset = sizeof header;
  header.state_bytes = state.size();
  header.state_hash = hash(state);
  file.write(state, sizeof header);
  write_header(file, header);
  file.check_and_close();
  if (std::rename(temporary.c_str(), path.c_str()) != 0) fail(path, "replace", errno);
}

}  // namespace layermem::profile
