// A finished profile, read without decoding its layers: of most ranks, a text report needs one number for each.
#pragma once

#include "profile/reader.hpp"

namespace layermem::profile {

struct LayerOutline {
  std::string_view name, encoded;
  Bytes max_bytes = 0;

  /// Throws Error.
  [[nodiscard]] LayerFigures decoded() const;
};

struct SpaceOutline {
  std::vector<LayerOutline> layers;  // those that did anything
  /// For each dimension that is split, a hash of the index and the extent that every tensor has in it.
  std::vector<std::uint64_t> splits;
};

/// One object serves any number of files, and keeps its buffers.
class Outline {
 public:
  /// False unless the file is whole, and its process finished with no failure; read_profile says what is wrong.
  bool read(const std::filesystem::path& path);

  RankFigures figures;               // with no layers, series, marks or blocks
  std::vector<SpaceOutline> spaces;  // in the order of its spaces; valid until the next read

 private:
  std::string bytes_;
};

}  // namespace layermem::profile
