#include "analysis/spool.hpp"

#include "support/launcher.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <utility>

namespace layermem::analysis {

Spool::Spool() {
  const std::string directory = environment("TMPDIR").empty() ? "/tmp" : environment("TMPDIR");
  std::string path = directory + "/layermem-XXXXXX";
  const std::string name = "a temporary file in " + directory + ", which TMPDIR chooses";
  file_.emplace(mkostemp(path.data(), O_CLOEXEC), name);
  unlink(path.c_str());
}

Spool::Place Spool::add(std::string_view bytes) {
  file_->write(bytes, size_);
  return {std::exchange(size_, size_ + bytes.size()), bytes.size()};
}

std::string Spool::read(Place place) const {
  std::string bytes(place.bytes, '\0');
  file_->read(bytes.data(), bytes.size(), place.offset);
  return bytes;
}

}  // namespace layermem::analysis
