// Sites in native code.
#pragma once

#include <atomic>
#include <cstdint>

namespace layermem::recorder {

/// LAYERMEM_SITES, as it was when the latest recording started.
inline constinit std::atomic<bool> sites_are_off = false;
inline bool wants_sites() { return !sites_are_off.load(std::memory_order_relaxed); }

/// Of the call that returns to `caller`.
inline std::uint32_t site_of_code(const void* /*caller*/, bool /*may_wait*/) { return 0; }

}  // namespace layermem::recorder
