#include "ledger/changes.hpp"

#include <algorithm>
#include <utility>

namespace layermem::ledger {

void net(std::vector<Change>& changes) {
  const auto account = [](const Change& c) { return std::pair(c.birth(), c.account()); };
  std::ranges::sort(changes, {}, account);
  for (std::size_t i = 1; i < changes.size(); ++i) {
    if (account(changes[i - 1]) == account(changes[i])) changes[i].bytes += std::exchange(changes[i - 1].bytes, 0);
  }
  std::erase_if(changes, [](const Change& change) { return change.bytes == 0; });
}

void Changes::close() {
  std::ranges::sort(corrections_, {}, &Correction::position);
  std::vector<Correction> netted;
  std::vector<Change> instant;
  for (auto it = corrections_.begin(); it != corrections_.end();) {
    const Position position = it->position;
    instant.assign(1, std::exchange(at(position), {}));
    for (; it != corrections_.end() && it->position == position; ++it) instant.push_back(it->change);
    net(instant);
    std::ranges::stable_partition(instant, [](const Change& change) { return change.bytes < 0; });
    for (const Change& change : instant) netted.push_back({position, change});
  }
  corrections_ = std::move(netted);
}

void Changes::grow() { changes_.grow(size_ + size_ / 4 + 1024); }

void Changes::restart_at(Position start) {
  start_ = start;
  size_ = 0;
  add({});
  corrections_.clear();
}

}  // namespace layermem::ledger
