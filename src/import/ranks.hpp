// A snapshot does not say which rank wrote it, so its file's name must.
#pragma once

#include "profile/run.hpp"

namespace layermem::importing {

/// `files` are of one folder, in order, and at least one. Throws Error if their names do not tell their ranks.
profile::RunFiles ranks_of(const std::vector<std::filesystem::path>& files);

}  // namespace layermem::importing
