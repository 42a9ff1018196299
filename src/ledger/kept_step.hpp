// A step kept in full: what was live at its start, and every change. A tally can replay it.
#pragma once

#include "ledger/changes.hpp"

#include <string>
#include <tuple>
#include <vector>

namespace layermem::ledger {

struct KeptStep {
  std::uint64_t number = 0;
  std::string start;    // packed changes that build the state at its start
  std::string changes;  // packed
};
inline auto fields(KeptStep& v) { return std::tie(v.number, v.start, v.changes); }

/// Appends changes as varints, without marks and readings.
class ChangePacker {
 public:
  void add(std::span<const Change> changes);
  std::string take() { return std::move(bytes_); }

 private:
  std::string bytes_;
  Position block_ = 0;
};

/// Throws Error if `packed` is cut short.
std::vector<Change> unpack(const std::string& packed);

/// What was live before `changes`, given the holdings after them: block by block, or else as sums with block 0.
std::vector<Change> holdings_before(const Changes& changes, std::vector<Change> holdings, bool by_block);

}  // namespace layermem::ledger
