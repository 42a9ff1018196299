#include "ledger/children.hpp"

#include "model/layer_names.hpp"

#include <algorithm>

namespace layermem::ledger {

void raise(std::vector<Child>& children, const Child& child) {
  constexpr std::size_t most = 64;
  auto place = std::ranges::find(children, child.pid, &Child::pid);
  if (place == children.end() && children.size() < most) return children.push_back(child);
  if (place == children.end()) place = std::ranges::min_element(children, {}, &Child::most_private_bytes);
  if (child.most_private_bytes > place->most_private_bytes) *place = child;
}

void ChildGrowth::add(std::uint64_t step, Bytes bytes) {
  constexpr Bytes least_rise = 1 << 20, least_growth = 32 << 20;
  constexpr std::uint64_t least_rises = 5, least_steps = 24;
  if (step <= last_step || first_step > last_step || last == 0 || bytes < last - last / 4) {
    *this = {step, step, 0, bytes, bytes, leak};
    return;
  }
  if (bytes < last + least_rise) return;
  const Bytes rate = (bytes - last) / static_cast<Bytes>(step - last_step);
  // What came before much slower growth was warm-up.
  if (rate < (bytes - first) / static_cast<Bytes>(step - first_step) / 3)
    *this = {last_step, last_step, 0, last, last, leak};
  last_step = step, last = bytes, ++rises;
  const Bytes growth = bytes - first;
  if (rises < least_rises || step - first_step < least_steps || growth < std::max(least_growth, leak ? leak->bytes : 0))
    return;
  leak = {workers_layer,  std::nullopt, growth, growth / static_cast<Bytes>(step - first_step),
          first_step + 1, {},           step};
}

}  // namespace layermem::ledger
