// Reads a profile, whether its process has finished, has died, or is still running. Functions throw Error.
#pragma once

#include "ledger/ledger.hpp"
#include "profile/format.hpp"

#include <filesystem>

namespace layermem::profile {

Identity read_identity(const std::filesystem::path& path);

/// The last checkpoint, with the journal's tail replayed onto it.
ledger::Checkpoint read_profile(const std::filesystem::path& path);

}  // namespace layermem::profile
