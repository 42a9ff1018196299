#include "ledger/pieces.hpp"

#include <algorithm>

namespace layermem::ledger {

std::vector<Address> Pieces::overlapping(Range range) {
  if (size() == 0 || range.size() == 0) return {};
  if (const Entry* exact = find(range.begin); exact != nullptr && exact->value.bytes >= range.size()) {
    return {range.begin};
  }

  update_index();
  std::vector<Address> starts;
  for (auto after = index_.lower_bound(range.end); after != index_.begin();) {
    const auto candidate = std::prev(after);
    const Entry* piece = find(*candidate);
    if (piece == nullptr || piece->value.bytes == 0) {
      after = index_.erase(candidate);
      continue;
    }
    if (Range::of(piece->address, piece->value.bytes).end > range.begin) starts.push_back(piece->address);
    if (piece->address <= range.begin) break;
    after = candidate;
  }
  std::ranges::reverse(starts);
  return starts;
}

std::vector<Address> Pieces::cut_out(Range range) {
  std::vector<Address> starts = overlapping(range);
  if (starts.empty()) return starts;
  split(starts.back(), range.end);
  split(starts.front(), range.begin);
  starts.front() = std::max(starts.front(), range.begin);
  return starts;
}

Range Pieces::block_around(Address address) {
  Range block = Range::of(address, at(address).bytes);
  while (at(block.begin).is(Piece::interior)) {
    const std::vector<Address> before = overlapping({block.begin - 1, block.begin});
    if (before.empty()) break;
    block.begin = before.front();
  }
  while (continues_at(block.end)) block.end += at(block.end).bytes;
  return block;
}

void Pieces::index_later(Address address) {
  unindexed_.push_back(address);
  if (index_.size() + unindexed_.size() > 4 * size() + 4096) {
    index_.clear();
    unindexed_ = std::vector<Address>();
    indexing_ = false;
  }
}

void Pieces::update_index() {
  if (!indexing_) {
    for_each([&](Address address, const Piece& /*piece*/) { unindexed_.push_back(address); });
    std::ranges::sort(unindexed_);
    indexing_ = true;
  }
  for (const Address address : unindexed_) {
    if (find(address) != nullptr) index_.insert(index_.end(), address);
  }
  unindexed_.clear();
}

void Pieces::split(Address piece, Address at) {
  Piece& front = find(piece)->value;
  const Range whole = Range::of(piece, front.bytes);
  // A piece can start inside another only if a source reported blocks that overlap.
  if (at <= whole.begin || at >= whole.end || find(at) != nullptr) return;
  front.set(Piece::corrected);
  Piece back = front;
  front.bytes = Range{whole.begin, at}.size();
  front.set(Piece::continued);
  back.bytes = Range{at, whole.end}.size();
  back.set(Piece::interior);
  insert(at).first->value = back;
}

}  // namespace layermem::ledger
