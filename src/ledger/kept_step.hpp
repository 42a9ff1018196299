// A kept step: what was live at its start, and its changes. A tally can replay it.
#pragma once

#include "ledger/change.hpp"
#include "model/sites.hpp"

#include <span>
#include <string>
#include <vector>

namespace layermem::ledger {

struct KeptStep {
  std::uint64_t number = 0;
  std::string start;        // packed changes that build the state at its start
  std::string changes;      // packed
  bool is_compact = false;  // packed as here; formats 1 to 3 did it otherwise, and had none of the rest
  SiteTable sites{};        // those that its blocks name
  Time began_ns = 0, ended_ns = 0;
};
void fields(KeptStep& v, auto&& f) {
  f(1, v.number), f(2, v.start), f(3, v.changes), f(4, v.is_compact), f(5, v.sites), f(6, v.began_ns), f(7, v.ended_ns);
}

/// Marks and readings are not kept.
inline bool is_kept(const Change& change) {
  return change.kind == Change::use ? change.bytes != 0 : change.kind <= Change::segment;
}

/// Only the fields that differ from what the changes before it suggest. Times are rounded down to 64 ns.
std::string pack(std::span<const Change> changes);
/// Throws Error if `packed` is cut short, or has sums that could overflow.
std::vector<Change> unpack(const std::string& packed);

}  // namespace layermem::ledger
