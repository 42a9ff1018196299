// One file of a running process. At every instant it is whole on disk, so the process may be killed at any.
#pragma once

#include "journal/event.hpp"
#include "profile/file.hpp"
#include "profile/format.hpp"

#include <functional>
#include <span>

namespace layermem::profile {

/// Functions throw Error.
class LiveFile {
 public:
  /// It has no name yet. A helper's is not even in the directory, where the file system allows that.
  LiveFile(const std::string& directory, const Identity& identity, mode_t mode);
  LiveFile(const LiveFile&) = delete;
  LiveFile& operator=(const LiveFile&) = delete;
  ~LiveFile();

  /// Before the first write. Returns nothing where a mapping would not be safe.
  std::span<journal::Event> map_journal(std::uint64_t events);

  [[nodiscard]] const Header& header() const { return header_; }
  /// Empty while it has no name.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] bool is_deleted() const { return !path_.empty() && file_.is_deleted(); }

  /// Replaces any file of that name.
  void rename(const std::string& path);
  void set_identity(const Identity& identity);
  void mark_stopped_early();
  /// It gives its argument the bytes, in parts.
  using Chunks = std::function<void(const std::function<void(std::string_view)>&)>;
  /// When these return, the journal before `position` is no longer needed.
  void write_state(const Chunks& chunks, std::uint64_t most_bytes, std::uint64_t position);
  void extend_state(const Chunks& chunks, std::uint64_t position);
  std::string read_state();
  /// In a mapped file this neither allocates nor fails.
  void write_heartbeat(Heartbeat heartbeat);
  /// For a forked child, which must not hold the lock that says that the parent is running.
  void let_go() { file_.close(); }

 private:
  const File& file();
  void append(const Chunks& chunks, Header header, const RunningHash& so_far);

  RunningHash hash_;  // of the saved state
  Header header_;
  std::string temporary_, path_;
  File file_;
  std::span<std::byte> mapping_;
};

/// Writes a profile that has no journal, and only then gives it the name `path`.
void replace_file(const std::string& path, Header header, const std::string& state);

std::string host_name();

}  // namespace layermem::profile
