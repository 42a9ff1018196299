#include "profile/writer.hpp"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace layermem::profile {
namespace {

constexpr int create_flags = O_RDWR | O_CLOEXEC;
constexpr mode_t create_mode = 0666;

/// On these a mapping is slow, loses stores, or raises SIGBUS after a change from another node.
bool is_remote(const File& file) {
  constexpr std::array<std::uint32_t, 9> remote{
      0x6969,      // NFS
      0x0bd00bd0,  // Lustre
      0x47504653,  // GPFS
      0x19830326,  // BeeGFS
      0xaad7aaea,  // PanFS
      0x00c36400,  // Ceph
      0xff534d42,  // CIFS
      0xfe534d42,  // SMB2
      0x65735546,  // FUSE
  };
  struct statfs system{};
  return fstatfs(file.descriptor(), &system) != 0 ||
         std::ranges::count(remote, static_cast<std::uint32_t>(system.f_type)) != 0;
}

/// Sets `path` if the file system has no nameless files.
int create(const std::string& directory, const std::string& temporary, Origin origin, std::string& path) {
  if (origin == Origin::helper) {
    if (const int nameless = open(directory.c_str(), O_TMPFILE | create_flags, create_mode); nameless >= 0) {
      return nameless;
    }
  }
  path = temporary;
  return open(temporary.c_str(), O_CREAT | O_EXCL | create_flags, create_mode);
}

void write_header(const File& file, Header header) {
  header.header_hash = hash(header);
  // One write within a page: a kill cannot tear it.
  file.write({reinterpret_cast<const char*>(&header), sizeof header}, 0);
}

void write_checkpoint(const File& file, Header& header, const std::string& bytes, std::uint64_t offset) {
  header.checkpoint_offset = offset;
  header.checkpoint_bytes = bytes.size();
  header.checkpoint_hash = hash(bytes);
  file.write(bytes, offset);
  write_header(file, header);
}

}  // namespace

std::string host_name() {
  utsname names{};
  uname(&names);
  std::string name = names.nodename;
  std::ranges::replace(name, '/', '_');
  return name;
}

Writer::Writer(std::string directory, const Identity& identity, std::uint64_t journal_events,
               const ledger::Checkpoint& first, std::uint64_t position)
    : directory_(std::move(directory)),
      header_{.identity = identity},
      temporary_(absl::StrFormat("%s/.%s-%d-%d.tmp", directory_, host_name(), identity.pid, identity.started_ns)),
      file_(create(directory_, temporary_, identity.origin, path_), directory_) {
  absl::Cleanup undo = [this] {
    unlink(temporary_.c_str());
    if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
  };
  flock(file_.descriptor(), LOCK_EX | LOCK_NB);  // tells readers that this process is alive
  map_journal(journal_events);
  write(first, position);
  set_identity(identity);
  std::move(undo).Cancel();
}

Writer::~Writer() {
  munmap(mapping_.data(), mapping_.size());
  if (path_ == temporary_) unlink(temporary_.c_str());
}

/// The mapping keeps the lock, whatever has become of the descriptor.
const File& Writer::file() {
  if (!path_.empty()) file_.reopen_if_lost(path_);
  return file_;
}

void Writer::map_journal(std::uint64_t events) {
  const std::size_t bytes = journal_offset + events * sizeof(journal::Event);
  void* address = MAP_FAILED;
  if (!is_remote(file_)) {
    file_.allocate(bytes);
    address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.descriptor(), 0);
  }
  if (address != MAP_FAILED) {
    header_.journal_events = events;
  } else {
    address = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) fail(directory_, "map a journal", errno);
  }
  madvise(address, bytes, MADV_DONTFORK);
  mapping_ = {static_cast<std::byte*>(address), bytes};
  journal_ = {reinterpret_cast<journal::Event*>(mapping_.data() + journal_offset), events};
}

std::string Writer::free_name() const {
  const Identity& identity = header_.identity;
  // The programs that one process becomes through exec replace each other's file.
  if (identity.origin != Origin::participant) {
    return absl::StrFormat("%s/program-%s-%d%s", directory_, host_name(), identity.pid, std::string(extension));
  }
  for (int copy = 1;; ++copy) {
    std::string name = absl::StrFormat("%s/rank-%d-%s-%d%s%s", directory_, identity.rank, host_name(), identity.pid,
                                       copy == 1 ? "" : "-" + std::to_string(copy), std::string(extension));
    if (name == path_ || access(name.c_str(), F_OK) != 0) return name;
  }
}

void Writer::set_identity(const Identity& identity) {
  header_.identity = identity;
  write_header(file(), header_);
  if (identity.origin == Origin::helper) return;
  const std::string name = free_name();
  const std::string self = "/proc/self/fd/" + std::to_string(file_.descriptor());
  const int result = path_.empty() ? linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW)
                                   : std::rename(path_.c_str(), name.c_str());
  if (result != 0) fail(name, "create", errno);
  path_ = name;
}

void Writer::write(const ledger::Checkpoint& checkpoint, std::uint64_t position) {
  const std::string bytes = wire::encode(checkpoint);
  // Before the present checkpoint if there is room, else after it: the file never holds more than about three.
  const std::uint64_t first = journal_offset + header_.journal_events * sizeof(journal::Event);
  const bool fits_before = header_.checkpoint_bytes == 0 || first + bytes.size() <= header_.checkpoint_offset;
  Header header = header_;
  header.journal_position = position;
  write_checkpoint(file(), header, bytes, fits_before ? first : header_.checkpoint_offset + header_.checkpoint_bytes);
  header_ = header;
}

void Writer::finish(const ledger::Checkpoint& checkpoint) {
  if (header_.identity.origin == Origin::helper) return;
  const absl::Cleanup remove = [this] { unlink(temporary_.c_str()); };
  const File finished(open(temporary_.c_str(), O_CREAT | O_TRUNC | create_flags, create_mode), path_);
  Header header{.identity = header_.identity};
  write_checkpoint(finished, header, wire::encode(checkpoint), sizeof header);
  if (std::rename(temporary_.c_str(), path_.c_str()) != 0) fail(path_, "replace", errno);
}

void Writer::mark_stopped_early() {
  header_.stopped_early = 1;
  write_header(file(), header_);
}

}  // namespace layermem::profile
