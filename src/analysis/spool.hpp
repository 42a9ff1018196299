// A temporary file with no name, for what would not fit in memory. Functions throw Error.
#pragma once

#include "profile/file.hpp"
#include "profile/format.hpp"
#include "support/launcher.hpp"

#include <layermem/report.hpp>

#include <fcntl.h>
#include <unistd.h>

namespace layermem::analysis {

class Spool {
 public:
  struct Place {
    std::uint64_t offset = 0, bytes = 0, hash = 0;
  };

  Spool() { unlink(path_.c_str()); }

  Place add(std::string_view bytes) {
    const Place place{file_.size(), bytes.size(), profile::hash(bytes)};
    file_.write(bytes, place.offset);
    return place;
  }

  [[nodiscard]] std::string read(Place place) const {
    std::string bytes(place.bytes, '\0');
    file_.read(bytes.data(), bytes.size(), place.offset);
    if (profile::hash(bytes) != place.hash) throw Error("the program has closed this report's file; load it again");
    return bytes;
  }

 private:
  std::string path_ = (environment("TMPDIR").empty() ? "/tmp" : environment("TMPDIR")) + "/layermem-XXXXXX";
  profile::File file_{mkostemp(path_.data(), O_CLOEXEC), "a report's temporary file"};
};

}  // namespace layermem::analysis
