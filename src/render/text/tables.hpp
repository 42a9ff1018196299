// The tables of the report for people.
#pragma once

#include "analysis/holders.hpp"
#include "analysis/layers.hpp"
#include "render/text/document.hpp"

namespace layermem::render {

/// The unit of a table, which is the one that its largest size has in a sentence.
struct Unit {
  const char* name;
  Bytes bytes;
  bool has_hundredths = false;  // for what is less than one

  static Unit for_peak(Bytes peak);
  /// `4.1`, `<0.1` or nothing. It may end in a space, to line the points up.
  [[nodiscard]] std::string show(Bytes amount) const;
};

Column column_of(Role role);
/// `, in net.blocks`, for a title.
std::string in_prefix(const std::string& prefix);

using analysis::shown_rows;

/// A row that says how many are not shown, if any.
void add_left_out(Table& table, std::size_t count);

/// `title` names a moment.
Table holder_table(const std::string& title, const analysis::Holders& holders);
/// The largest blocks of that moment in `space`. Their layers are shown without `prefix`.
Table block_table(const std::string& title, const BlockLists& lists, const SpaceFigures& space,
                  const std::string& prefix, const ReportOptions& options);
/// The sums of each node's ranks, the fullest node first.
Table node_table(const Summary& summary);
/// The most that each layer held, on the rank where that was highest. A family has its largest member's figures.
Table max_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// The same layers' least, median, mean and most over the ranks.
Table ranks_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// Sharded tensors and border copies. It has no rows if there are none.
Table shard_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// Those of windows, their metrics and their energy that have any rows.
std::vector<Table> window_tables(const Summary& summary);

}  // namespace layermem::render
