// A running process's profile. At every instant the file on disk is whole, so the process may be killed at any.
#pragma once

#include "journal/event.hpp"
#include "ledger/ledger.hpp"
#include "profile/file.hpp"
#include "profile/format.hpp"

#include <span>

namespace layermem::profile {

std::string host_name();

/// Functions throw Error.
class Writer {
 public:
  /// `position` is where the journal starts.
  Writer(std::string directory, const Identity& identity, std::uint64_t journal_events, const ledger::Checkpoint& first,
         std::uint64_t position);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  [[nodiscard]] std::span<journal::Event> journal() const { return journal_; }
  [[nodiscard]] bool has_journal() const { return header_.journal_events != 0; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Identity& identity() const { return header_.identity; }

  /// A helper's file has no name, and vanishes with the process. Any other is named after its identity.
  void set_identity(const Identity& identity);
  /// When this returns, the journal before `position` is no longer needed.
  void write(const ledger::Checkpoint& checkpoint, std::uint64_t position);
  /// Replaces the file by one without a journal.
  void finish(const ledger::Checkpoint& checkpoint);
  void mark_stopped_early();
  /// For a forked child, which must not hold the lock that says that the parent is running.
  void let_go() { file_.close(); }

 private:
  const File& file();
  void map_journal(std::uint64_t events);
  [[nodiscard]] std::string free_name() const;

  std::string directory_;
  Header header_;
  std::string temporary_;
  std::string path_;  // empty while the file has no name
  File file_;
  std::span<std::byte> mapping_;
  std::span<journal::Event> journal_;
};

}  // namespace layermem::profile
