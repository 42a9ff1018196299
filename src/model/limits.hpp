// Choosing among the limits of a space.
#pragma once

#include "support/sizes.hpp"

#include <layermem/figures.hpp>

#include <algorithm>

namespace layermem {

/// The one with the least room.
inline std::optional<Limit> nearest(const std::vector<Limit>& limits) {
  if (limits.empty()) return std::nullopt;
  return std::ranges::min(limits, {}, [](const Limit& limit) { return std::pair(limit.room_bytes(), limit.bytes); });
}

/// `the cgroup's limit of 2.0 GiB`.
inline std::string describe(const Limit& limit) {
  constexpr std::array names{"the machine's ",          "the cgroup's limit of ", "the address space limit of ",
                             "the data size limit of ", "the device's ",          "the allocator's cap of "};
  return names.at(static_cast<std::size_t>(limit.kind)) + format_size(limit.bytes);
}

/// An allocator asks the system for a little more than it needs.
inline bool has_room_for(const Limit& limit, Bytes bytes) { return limit.room_bytes() - (Bytes{2} << 20U) >= bytes; }

inline bool is_same(const Limit& a, const Limit& b) { return a.kind == b.kind && a.id == b.id; }

/// Whether other processes of the node count against it too.
inline bool is_shared(const Limit& limit) {
  return limit.kind == LimitKind::machine || limit.kind == LimitKind::cgroup;
}

/// Takes a reading of a limit. With 0 bytes, it has been lifted.
inline void update(std::vector<Limit>& limits, const Limit& reading) {
  constexpr std::size_t most_limits = 16;
  auto known = std::ranges::find_if(limits, [&](const Limit& limit) { return is_same(limit, reading); });
  if (known == limits.end()) {
    if (limits.size() == most_limits) return;
    known = limits.insert(known, reading);
  }
  known->bytes = reading.bytes;
  known->used_bytes = reading.used_bytes;
  known->most_used_bytes = std::max(known->most_used_bytes, reading.used_bytes);
  if (reading.bytes == 0) limits.erase(known);
}

}  // namespace layermem
