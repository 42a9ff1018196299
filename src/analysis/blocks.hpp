// Lists of blocks, and their sites, in words for people.
#pragma once

#include "analysis/families.hpp"

#include <layermem/report.hpp>

#include <set>

namespace layermem::analysis {

/// Shortens the files and functions that it has been given, as far as that keeps them apart.
class SiteNames {
 public:
  void add(const Provenance& made);
  /// `loss.py:36, from train.py:19`, or `ompi_mpi_init in libmpi.so.40`. Empty if it has no site.
  [[nodiscard]] std::string of(const Provenance& made) const;

 private:
  [[nodiscard]] std::string of(const Site& site) const;

  std::map<std::string, std::set<std::string>> files_, functions_;  // by their shortest forms
};

/// `aten::cat` is `cat`.
std::string short_operator(const std::string& name);
/// `32x128 f32` or `various`. Empty if it is not known. Where the list by layer, `parts`, shows that most of the bytes
/// have one shape, it is `32x128 f32, …`.
std::string shape_of(const BlockFigures& entry, std::span<const BlockFigures> parts);
/// `by cat at train.py:19`, or the half of it that is known.
std::string describe(const Provenance& made);

/// With a `depth` above 0, deeper layers join their ancestors.
void roll_up(std::optional<BlockLists>& lists, int depth);

/// The entry that has the most bytes and a site.
const BlockFigures* largest_with_site(const std::optional<BlockLists>& lists);

struct BlockRow {
  Bytes bytes = 0;
  std::uint64_t count = 0;
  std::optional<Role> role{};  // nothing for the sum of the rest, which comes last
  std::string shape{}, made_by{}, layer{}, at{};
};

/// The largest entries by role and site. They add up.
std::vector<BlockRow> largest_blocks(const BlockLists& lists, const Families& families, const ReportOptions& options);

/// One of a rank's lists.
struct ListOfRank {
  const char* key;    // at_peak, live, failure or leak
  std::string title;  // `Largest at the peak`
  const SpaceFigures* space;
  const BlockLists* lists;
};

/// By space: at the peak, at the end or at death, at each failure that has its blocks, and in each leak.
std::vector<ListOfRank> lists_of(const RankFigures& rank);

/// `15.6 GiB of activation ×2, 32768x128256 f32, in net.head, by mm, at train.py:19`.
std::string describe(const BlockRow& row);

/// The words after `no sites, since`. Empty if the rank was recorded with sites.
std::string why_no_sites(const RankFigures& rank);

}  // namespace layermem::analysis
