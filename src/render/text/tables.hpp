// The tables of the report for people.
#pragma once

#include "analysis/layers.hpp"
#include "render/text/document.hpp"

namespace layermem::render {

/// The unit of a space's tables, which show tenths of it.
struct Unit {
  const char* name;
  Bytes bytes;

  static Unit for_peak(Bytes peak);
  [[nodiscard]] Bytes tenths(Bytes amount) const { return (amount * 10 + bytes / 2) / bytes; }
  [[nodiscard]] std::string show_tenths(Bytes tenths) const;
  [[nodiscard]] std::string show(Bytes amount) const { return amount == 0 ? nothing : show_tenths(tenths(amount)); }
};

using analysis::shown_rows;

/// A row that says how many are not shown, if any.
void add_left_out(Table& table, std::size_t count);

/// What the worst rank's layers held at its peak. The printed figures add up, across and down.
Table peak_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// The same for the end of the record, and for the moment of a failure.
Table live_table(const std::string& title, const SpaceFigures& space, const ReportOptions& options);
Table failure_table(int rank, const Failure& failure, const ReportOptions& options);
/// The sums of each node's ranks, the fullest node first.
Table node_table(const Summary& summary);
/// The most that each layer held, on the rank where that was highest.
Table max_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// The same layers' least, median, mean and most over the ranks.
Table ranks_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// Sharded tensors and border copies. It has no rows if there are none.
Table shard_table(const analysis::SpaceAcross& space, const ReportOptions& options);
/// Those of windows, their metrics and their energy that have any rows.
std::vector<Table> window_tables(const Summary& summary);

}  // namespace layermem::render
