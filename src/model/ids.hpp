// The kinds of ids. Each is an index as it stands, but no number becomes one unasked, so they cannot be mixed up.
#pragma once

#include <layermem/layermem.h>

#include <concepts>
#include <cstdint>

namespace layermem {

enum LayerId : std::uint32_t {};
enum SpaceId : std::uint8_t {};
enum ThreadId : std::uint32_t {};
/// An open call. Slots are used again.
enum CallSlot : std::uint16_t {};
enum MetricId : std::uint32_t {};
enum WindowId : std::uint32_t {};
/// A Provenance. 0 is none.
enum SiteId : std::uint32_t {};

/// The layer `(outside)`, which is also the parent of every root.
inline constexpr LayerId outside{0};
inline constexpr SpaceId host_space{LAYERMEM_HOST};
inline constexpr CallSlot no_call{0};

template <class T>
concept Id =
    std::same_as<T, LayerId> || std::same_as<T, SpaceId> || std::same_as<T, ThreadId> || std::same_as<T, CallSlot> ||
    std::same_as<T, MetricId> || std::same_as<T, WindowId> || std::same_as<T, SiteId>;

constexpr bool is_known(Id auto /*id*/) { return true; }

template <Id T>
constexpr T& operator++(T& id) {
  return id = static_cast<T>(id + 1);
}

}  // namespace layermem
