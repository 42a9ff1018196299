// What became of a profile's process. Functions throw Error.
#pragma once

#include "profile/reader.hpp"

namespace layermem::profile {

/// A file, or its node-local journal where that can be reached, with the last reading of the process's size.
/// `decide` comes next. `has_ended` is as for read_file.
Profile read_profile(const std::filesystem::path& path, bool has_ended = false);

/// Sets the rank's state, and says what its record lacks.
void decide(Profile& profile);
/// The part of that which needs no file. The state is `running` only if the process is.
void decide(RankFigures& figures);

/// Replaces a dead process's profile by one that is settled and decided, and removes its node-local journal.
void finalize(const std::filesystem::path& path, Profile profile);

}  // namespace layermem::profile
