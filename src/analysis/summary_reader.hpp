// Merges a rank into a brief report without decoding what cannot change it. The result is the same as by `merge`.
#pragma once

#include "analysis/merged.hpp"
#include "profile/outline.hpp"

#include <absl/container/flat_hash_set.h>

namespace layermem::analysis {

class SummaryReader {
 public:
  /// Ranks must come in rising order. If this returns false it has changed nothing, and the rank must be merged in
  /// full: it has the highest peak so far, a new layer or a new shard, or it did not finish well.
  bool try_merge(Merged& into, const std::filesystem::path& file);

 private:
  struct Known {
    std::string_view name;  // the key of its map
    LayerAcross* layer = nullptr;
  };

  bool find_layers(SpaceAcross& space, const profile::SpaceOutline& outlined, std::vector<Known>& known);

  profile::Outline outline_;
  std::map<std::string, std::vector<Known>> known_;  // by space: the last rank's layers, which are mostly the next's
  absl::flat_hash_set<std::pair<std::string, std::uint64_t>> splits_;
};

}  // namespace layermem::analysis
