// The private memory of child processes, which is read only now and then.
#pragma once

#include "model/figure_fields.hpp"

namespace layermem::ledger {

/// Keeps the 64 that have held the most.
void raise(std::vector<Child>& children, const Child& child);

/// The growth of all children together. They end with each epoch, so the largest leak stays known.
struct ChildGrowth {
  std::uint64_t first_step = 0, last_step = 0, rises = 0;
  Bytes first = 0, last = 0;
  std::optional<Leak> leak{};

  void add(std::uint64_t step, Bytes bytes);
};
void fields(ChildGrowth& v, auto&& f) {
  f(1, v.first_step), f(2, v.last_step), f(3, v.rises), f(4, v.first), f(5, v.last), f(6, v.leak);
}

}  // namespace layermem::ledger
