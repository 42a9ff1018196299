// Where bytes live. Events name a space by its id, and figures by its name.
#pragma once

#include "model/ids.hpp"

#include <optional>
#include <string>
#include <string_view>

namespace layermem::model {

struct Space {
  enum Kind : std::uint8_t { unknown, host, pinned, managed, device };

  Kind kind = unknown;
  std::string_view vendor;   // of a device, as in its name; else the whole name
  std::optional<int> index;  // of a device; none for `cuda`, which stands for each rank's own

  static Space of(SpaceId id);
  static Space of(std::string_view name);

  [[nodiscard]] std::string name() const;
  /// Nothing if no event can name it.
  [[nodiscard]] std::optional<SpaceId> id() const;
  /// Whether it is `other`, or stands for it.
  [[nodiscard]] bool includes(const Space& other) const {
    return vendor == other.vendor && (!index || index == other.index);
  }
};

inline constexpr const char* host_name = "host";

inline bool is_host(std::string_view name) { return name == host_name; }
inline bool is_device(std::string_view name) { return Space::of(name).kind == Space::device; }

}  // namespace layermem::model
