// A temporary file with no name, for what would not fit in memory. It goes with its last user.
#pragma once

#include "profile/file.hpp"

#include <optional>

namespace layermem::analysis {

/// Functions throw Error.
class Spool {
 public:
  struct Place {
    std::uint64_t offset = 0, bytes = 0;
  };

  Spool();

  Place add(std::string_view bytes);
  [[nodiscard]] std::string read(Place place) const;

 private:
  std::optional<profile::File> file_;
  std::uint64_t size_ = 0;
};

}  // namespace layermem::analysis
