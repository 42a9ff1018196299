#include "ledger/block_parts.hpp"

#include <algorithm>

namespace layermem::ledger {

std::vector<Address> BlockParts::overlapping(Range range) {
  if (size() == 0 || range.size() == 0) return {};
  if (const Entry* exact = find(range.begin); exact != nullptr && exact->value.bytes >= range.size()) {
    return {range.begin};
  }

  update_index();
  std::vector<Address> starts;
  for (auto after = index_.lower_bound(range.end); after != index_.begin();) {
    const auto candidate = std::prev(after);
    const Entry* part = find(*candidate);
    if (part == nullptr || part->value.bytes == 0) {
      after = index_.erase(candidate);
      continue;
    }
    if (Range::of(part->address, part->value.bytes).end > range.begin) starts.push_back(part->address);
    if (part->address <= range.begin) break;
    after = candidate;
  }
  std::ranges::reverse(starts);
  return starts;
}

std::vector<Address> BlockParts::cut_out(Range range) {
  std::vector<Address> starts = overlapping(range);
  if (starts.empty()) return starts;
  split(starts.back(), range.end);
  split(starts.front(), range.begin);
  starts.front() = std::max(starts.front(), range.begin);
  return starts;
}

Range BlockParts::block_around(Address address) {
  Range block = Range::of(address, at(address).bytes);
  while (at(block.begin).is(BlockPart::interior)) {
    const std::vector<Address> before = overlapping({block.begin - 1, block.begin});
    if (before.empty()) break;
    block.begin = before.front();
  }
  while (continues_at(block.end)) block.end += at(block.end).bytes;
  return block;
}

void BlockParts::index_later(Address address) {
  unindexed_.push_back(address);
  if (index_.size() + unindexed_.size() > 4 * size() + 4096) {
    index_.clear();
    unindexed_ = std::vector<Address>();
    indexing_ = false;
  }
}

void BlockParts::update_index() {
  if (!indexing_) {
    for_each([&](Address address, const BlockPart& /*part*/) { unindexed_.push_back(address); });
    std::ranges::sort(unindexed_);
    indexing_ = true;
  }
  for (const Address address : unindexed_) {
    if (find(address) != nullptr) index_.insert(index_.end(), address);
  }
  unindexed_.clear();
}

void BlockParts::split(Address start, Address at) {
  BlockPart& front = find(start)->value;
  const Range whole = Range::of(start, front.bytes);
  // A part can start inside another only if a source reported blocks that overlap.
  if (at <= whole.begin || at >= whole.end || find(at) != nullptr) return;
  front.set(BlockPart::corrected);
  BlockPart back = front;
  front.bytes = Range{whole.begin, at}.size();
  front.set(BlockPart::continued);
  back.bytes = Range{at, whole.end}.size();
  back.set(BlockPart::interior);
  insert(at).first->value = back;
}

}  // namespace layermem::ledger
