// The settings of PyTorch's caching allocator, as in PYTORCH_ALLOC_CONF.
#pragma once

#include <layermem/report.hpp>

namespace layermem::planning {

inline constexpr Bytes mebibyte = Bytes{1} << 20U;

struct AllocatorSettings {
  /// Those that decide where blocks go.
  struct Rules {
    bool is_expandable = false;
    Bytes large_segment = 20 * mebibyte, max_split = INT64_MAX, max_rounding = 20 * mebibyte;
    std::array<Bytes, 16> divisions{};  // for requests under 2 MiB, under 4 MiB, and so on

    bool operator==(const Rules&) const = default;
  };

  Rules rules{};
  std::string text = "default";       // as PyTorch takes it
  std::vector<std::string> others{};  // those that leave a device's memory alone
  bool collects_garbage = false;      // which it does only under a cap
};

/// As a user types them. Throws Error, with its name, for a setting that is wrong or is not modelled.
AllocatorSettings typed_settings(std::string_view text);
/// As a job had them. Throws Error likewise, but takes a cap and garbage collection.
AllocatorSettings recorded_settings(std::string_view text);

}  // namespace layermem::planning
