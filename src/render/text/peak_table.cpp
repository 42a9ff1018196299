#include "analysis/layers.hpp"
#include "render/text/tables.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::render {
namespace {

using analysis::Holder;

/// Rounds each of `amounts` up or down to tenths, so that they sum to `sum`. `owed` carries each place's rounding error
/// from call to call, and the places that are owed most are rounded up.
std::vector<Bytes> apportion(const std::vector<Bytes>& amounts, Bytes sum, const Unit& unit, std::vector<Bytes>& owed) {
  std::vector<Bytes> tenths;
  std::vector<std::size_t> inexact;
  for (std::size_t i = 0; i < amounts.size(); ++i) {
    const Bytes remainder = amounts[i] * 10 % unit.bytes;
    tenths.push_back(amounts[i] * 10 / unit.bytes);
    sum -= tenths.back();
    owed[i] += remainder;
    if (remainder != 0) inexact.push_back(i);
  }
  std::ranges::stable_sort(inexact, std::greater(), [&](std::size_t i) { return owed[i]; });
  for (const std::size_t i : inexact) {
    if (sum-- <= 0) break;
    ++tenths[i];
    owed[i] -= unit.bytes;
  }
  return tenths;
}

Table table_of(const std::string& title, const std::vector<Holder>& holders, Bytes peak) {
  const Unit unit = Unit::for_peak(peak);
  Holder all;
  std::vector<Bytes> totals;
  for (const Holder& holder : holders) {
    all.add(holder);
    totals.push_back(total(holder.bytes));
  }

  Table table{{{title + ", " + unit.name, Column::words}, {"", Column::type}}, {}, true};
  std::vector<Role> shown;
  std::ranges::copy_if(roles, std::back_inserter(shown), [&](Role role) { return all.bytes[role] != 0; });
  for (const Role role : shown) table.columns.push_back({analysis::heading_of(role)});
  table.columns.insert(table.columns.end(), {{"total"}, {""}});

  std::vector<Bytes> owed_rows(holders.size()), owed_roles(shown.size()), sums(shown.size());
  const std::vector<Bytes> row_tenths = apportion(totals, unit.tenths(peak), unit, owed_rows);
  const Bytes longest = totals.empty() ? 1 : std::max<Bytes>(1, std::ranges::max(totals));
  for (std::size_t i = 0; i < holders.size(); ++i) {
    std::vector<Bytes> amounts(shown.size());
    std::ranges::transform(shown, amounts.begin(), [&](Role role) { return holders[i].bytes[role]; });
    const std::vector<Bytes> tenths = apportion(amounts, row_tenths[i], unit, owed_roles);
    Row& row = table.rows.emplace_back(Row{holders[i].name, holders[i].type});
    for (std::size_t column = 0; column < shown.size(); ++column) {
      row.push_back(amounts[column] == 0 ? nothing : unit.show_tenths(tenths[column]));
      sums[column] += tenths[column];
    }
    row.insert(row.end(), {unit.show_tenths(row_tenths[i]), format_share(totals[i], peak)});
    table.bars.push_back(static_cast<double>(totals[i]) / static_cast<double>(longest));
  }
  Row& last = table.rows.emplace_back(Row{"total", ""});
  for (const Bytes sum : sums) last.push_back(unit.show_tenths(sum));
  last.insert(last.end(), {unit.show(peak), ""});
  return table;
}

}  // namespace

Table peak_table(const analysis::SpaceAcross& space, const ReportOptions& options) {
  const Bytes peak = space.worst.peak_bytes;
  return table_of(absl::StrFormat("At the peak, rank %d", space.worst_rank),
                  analysis::holders_at_peak(space.worst, options), peak);
}

Table live_table(const std::string& title, const SpaceFigures& space, const ReportOptions& options) {
  return table_of(title, analysis::holders_at_end(space, options), space.live_bytes);
}

Table failure_table(int rank, const Failure& failure, const ReportOptions& options) {
  return table_of(absl::StrFormat("Held at the failure, rank %d", rank), analysis::holders_at(failure, options),
                  failure.live_bytes);
}

}  // namespace layermem::render
