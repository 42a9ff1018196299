// Reads a profile, whether its process has finished, has died, or is still running. Functions throw Error.
#pragma once

#include "ledger/ledger.hpp"
#include "profile/format.hpp"

#include <filesystem>

namespace layermem::profile {

struct Profile {
  Header header;
  ledger::SavedState state;            // with the journal's tail replayed onto it
  std::optional<Heartbeat> heartbeat;  // only while the file is as its process left it
  bool is_running = false;
  std::string damage;         // a sentence that names the file; the figures are what was sound
  std::string local_journal;  // the node-local file that was read in its place
};

Header read_header(const std::filesystem::path& path);

/// Puts a finished file's saved state into `bytes`. Nothing for any other file, or a damaged one.
std::optional<Header> read_settled(const std::filesystem::path& path, std::string& bytes);

/// The one file as it is, with no state decided. `has_ended` is for a process that the kernel is still tearing down,
/// and that therefore holds its lock.
Profile read_file(const std::filesystem::path& path, bool has_ended = false);

}  // namespace layermem::profile
