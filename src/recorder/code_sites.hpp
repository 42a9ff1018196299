// Sites in native code. They are defined inside malloc and mmap, so nothing here allocates or takes a lock.
#pragma once

#include "journal/packing.hpp"

#include <array>
#include <atomic>
#include <cstdint>

namespace layermem::recorder {

/// LAYERMEM_SITES, as it was when the latest recording started.
inline constinit std::atomic<bool> sites_are_off = false;
inline bool wants_sites() { return !sites_are_off.load(std::memory_order_relaxed); }

/// For any kind of site. Past the limit, it is the one that stands for all further ones.
SiteId new_site_id();

/// The return addresses whose sites this recording has. A word has the rest of an address above its site.
inline constexpr unsigned caller_set_bits = 11;
inline constinit std::array<std::array<std::atomic<std::uint64_t>, 4>, 1U << caller_set_bits> known_callers{};

std::uint32_t site_of_code_slowly(std::uintptr_t caller, bool may_wait);

/// Of the call that returns to `caller`, whose library must stay loaded meanwhile. 0 if it is in no library, or if the
/// journal is full and the hook may not make room.
[[gnu::always_inline]] inline std::uint32_t site_of_code(const void* caller, bool may_wait) {
  const auto address = reinterpret_cast<std::uintptr_t>(caller);
  const std::uint64_t site = known_callers[address % known_callers.size()][0].load(std::memory_order_acquire) ^
                             address >> caller_set_bits << journal::site_bits;
  return site >> journal::site_bits == 0 ? site : site_of_code_slowly(address, may_wait);
}

/// After a library is unloaded, and before a recording starts. Each site that is met again gets the id that it had.
void forget_callers();

}  // namespace layermem::recorder
