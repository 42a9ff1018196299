#include "ledger/pieces.hpp"

#include <algorithm>

namespace layermem::ledger {

std::vector<Address> Pieces::overlapping(Range range) {
  if (pieces_.empty() || range.size() == 0) return {};
  if (const auto exact = find(range.begin); exact != end() && exact->second.bytes >= range.size()) return {range.begin};

  update_index();
  std::vector<Address> starts;
  for (auto after = index_.lower_bound(range.end); after != index_.begin();) {
    const auto candidate = std::prev(after);
    const auto piece = find(*candidate);
    if (piece == end() || piece->second.bytes == 0) {
      after = index_.erase(candidate);
      continue;
    }
    if (Range::of(piece->first, piece->second.bytes).end > range.begin) starts.push_back(piece->first);
    if (piece->first <= range.begin) break;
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
  for (auto next = find(block.end); next != end() && next->second.is(Piece::interior); next = find(block.end)) {
    block.end += next->second.bytes;
  }
  return block;
}

void Pieces::index_later(Address address) {
  unindexed_.push_back(address);
  if (index_.size() + unindexed_.size() > 4 * pieces_.size() + 4096) {
    index_.clear();
    unindexed_ = std::vector<Address>();
    indexing_ = false;
  }
}

void Pieces::update_index() {
  if (!indexing_) {
    for (const auto& [address, piece] : pieces_) unindexed_.push_back(address);
    std::ranges::sort(unindexed_);
    indexing_ = true;
  }
  for (const Address address : unindexed_) {
    if (pieces_.contains(address)) index_.insert(index_.end(), address);
  }
  unindexed_.clear();
}

void Pieces::split(Address piece, Address at) {
  Piece& front = pieces_.at(piece);
  const Range whole = Range::of(piece, front.bytes);
  // A piece can start inside another only if a source reported blocks that overlap.
  if (at <= whole.begin || at >= whole.end || pieces_.contains(at)) return;
  front.set(Piece::corrected);
  Piece back = front;
  front.bytes = Range{whole.begin, at}.size();
  front.set(Piece::continued);
  back.bytes = Range{at, whole.end}.size();
  back.set(Piece::interior);
  insert(at, back);
}

}  // namespace layermem::ledger
