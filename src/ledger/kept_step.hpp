// A step kept in full: what was live at its start, and every change. A tally can replay it.
#pragma once

#include "ledger/change.hpp"

#include <span>
#include <string>
#include <vector>

namespace layermem::ledger {

struct KeptStep {
  std::uint64_t number = 0;
  std::string start;    // packed changes that build the state at its start
  std::string changes;  // packed
};
void fields(KeptStep& v, auto&& f) { f(1, v.number), f(2, v.start), f(3, v.changes); }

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

}  // namespace layermem::ledger
