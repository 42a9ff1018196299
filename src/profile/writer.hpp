// A running process's profile, and its journal: in the same file, in a node-local one, or failing that in memory.
#pragma once

#include "ledger/ledger.hpp"
#include "profile/live_file.hpp"

#include <memory>
#include <optional>

namespace layermem::profile {

/// Functions throw Error.
class Writer {
 public:
  /// `position` is where the journal starts.
  Writer(std::string directory, const Identity& identity, std::uint64_t journal_events, ledger::Ledger& first,
         std::uint64_t position, const Heartbeat& heartbeat = {});

  [[nodiscard]] std::span<journal::Event> journal() const { return journal_; }
  /// Whether the profile itself holds the journal. If not, it is only as recent as the last `publish`.
  [[nodiscard]] bool has_journal() const { return file_.header().journal_events != 0; }
  [[nodiscard]] const std::string& path() const { return file_.path(); }
  [[nodiscard]] const Identity& identity() const { return file_.header().identity; }

  /// A helper's file has no name, and vanishes with the process. Any other is named after its identity.
  void set_identity(const Identity& identity);
  /// `ledger` has settled `turn`, the events since the last write. When this returns, the journal need not keep those.
  void write(ledger::Ledger& ledger, journal::Events turn, bool publish);
  /// The one that was written last.
  ledger::SavedState read();
  /// Neither allocates nor fails.
  void set_heartbeat(const Heartbeat& heartbeat);
  void check_not_deleted();
  /// Replaces the file by one without a journal.
  void finish(ledger::SavedState state);
  void mark_stopped_early();
  /// For a forked child.
  void let_go();

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(void* address) const;
  };

  void place_journal(std::uint64_t events);
  void map_local_journal(const std::string& directory, std::uint64_t events);
  LiveFile& primary() { return local_ ? *local_ : file_; }
  [[nodiscard]] std::string free_name() const;

  std::string directory_, local_directory_;
  LiveFile file_;
  std::optional<LiveFile> local_;
  std::unique_ptr<void, Unmap> memory_{nullptr, {0}};
  std::span<journal::Event> journal_;
  Heartbeat heartbeat_;
  std::uint64_t whole_bytes_ = 0;  // of the last saved state, before any turn was added to it
  bool warned_ = false;
};

}  // namespace layermem::profile
