// What the hooks share.
#pragma once

#include "journal/ring.hpp"

#include <sys/types.h>

namespace layermem::recorder {

/// Pages of its own, which the kernel zeroes in a forked child. That closes the ring before any hook can run there.
/// Arm and POWER have pages of up to this size.
struct alignas(65536) Gate {
  journal::Ring ring;
  std::atomic<pid_t> pid = 0;
  std::atomic<bool> awaits_participation = false;
  alignas(64) std::atomic<std::int64_t> next_beat_ns = 0;
};
inline constinit Gate gate;

}  // namespace layermem::recorder
