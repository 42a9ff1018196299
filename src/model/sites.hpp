// Sites by their ids. Each text is held once, since many sites share a file or a function.
#pragma once

#include "model/figure_fields.hpp"
#include "model/ids.hpp"

#include <absl/container/flat_hash_map.h>

namespace layermem {

/// The site after these stands for all further ones.
inline constexpr std::uint32_t most_sites = 2'000'000;
inline constexpr const char* other_sites = "(other sites)";
inline constexpr const char* too_many_sites =
    "there are more than 2,000,000 sites; further ones are counted as (other sites)";

/// A Provenance whose texts are numbered from 1.
struct StoredSite {
  using RawOnWire = void;
  std::uint64_t address = 0;
  std::uint32_t file = 0, line = 0, function = 0, build_id = 0;
  std::uint32_t own_file = 0, own_line = 0, own_function = 0, operator_name = 0;
};

class SiteTable {
 public:
  /// The highest id.
  [[nodiscard]] std::size_t size() const { return sites_.size(); }
  /// Empty for 0, and for an id that it does not have.
  [[nodiscard]] Provenance at(SiteId id) const;
  /// Equal arguments give equal results.
  StoredSite numbered(const Provenance& made);
  /// `id` is above 0.
  void set(SiteId id, const StoredSite& site);

  friend void fields(SiteTable& v, auto&& f) { f(1, v.texts_), f(2, v.sites_); }

 private:
  std::uint32_t number_of(const std::string& text);

  std::vector<std::string> texts_;
  std::vector<StoredSite> sites_;
  absl::flat_hash_map<std::string, std::uint32_t> numbers_;  // of the texts; made again after decoding
};

}  // namespace layermem
