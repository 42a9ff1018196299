// What the operating system says about this process.
#pragma once

#include "profile/format.hpp"
#include "support/launcher.hpp"

#include <optional>

namespace layermem::recorder {

/// Cut to a size that a profile can hold.
std::vector<std::string> command();

/// The figures that no event gives. Of the environment, they have only layermem's target and tags. Throws Error.
RankFigures about_process();

/// The origin of a process that records only because its environment says so.
profile::Origin inherited_origin(const std::optional<Launcher>& launcher);

profile::Identity identity_of_process(profile::Origin origin, const std::optional<Launcher>& launcher);

std::array<std::uint32_t, 8> ancestors();

}  // namespace layermem::recorder
