#include "plan/caching_allocator.hpp"

#include <layermem/source.h>

#include <algorithm>
#include <bit>

namespace layermem::planning {
namespace {

constexpr Bytes least_block = 512, largest_small = mebibyte, small_segment = 2 * mebibyte,
                least_own_segment = 10 * mebibyte;
/// The addresses of an expandable segment.
constexpr Bytes whole_range = Bytes{1} << 62U;

Bytes rounded_up(Bytes bytes, Bytes unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

Bytes CachingAllocator::rounded(Bytes bytes) const {
  if (bytes < least_block) return least_block;
  const std::uint64_t floor = std::bit_floor(static_cast<std::uint64_t>(bytes));
  const Bytes divisions = rules_.divisions.at(std::clamp(std::countr_zero(floor) - 20, 0, 15));
  const bool is_divided = divisions > 1 && bytes > least_block * divisions;
  return rounded_up(bytes, is_divided ? static_cast<Bytes>(floor) / divisions : least_block);
}

std::optional<CachingAllocator::Place> CachingAllocator::allocate(Bytes bytes, std::uint32_t stream) {
  bytes = rounded(bytes);
  Pool& pool = pool_for(stream, bytes <= largest_small);
  auto piece = best_fit(pool, bytes);
  if (piece == pieces_.end()) piece = grow(pool, bytes);
  if (piece == pieces_.end() && release_oversize(pool, bytes)) piece = grow(pool, bytes);
  if (piece == pieces_.end()) {
    empty_cache();
    ++retries_;
    piece = grow(pool, bytes);
  }
  return piece == pieces_.end() ? std::nullopt : std::optional(take(piece, bytes));
}

void CachingAllocator::free(Place place) { turn(pieces_.find(place), Use::free); }

void CachingAllocator::empty_cache() {
  for (auto& [key, pool] : pools_) {
    for (const auto& [bytes, place] : std::vector(pool.free.begin(), pool.free.end())) {
      const auto piece = pieces_.find(place);
      if (segment_of(place).is_expandable) {
        unmap(piece);
      } else if (before(piece) == pieces_.end() && after(piece) == pieces_.end()) {
        release(piece);
      }
    }
  }
}

// Pieces

CachingAllocator::Pool& CachingAllocator::pool_for(std::uint32_t stream, bool is_small) {
  return pools_.try_emplace({stream, is_small}, Pool{is_small}).first->second;
}

Bytes CachingAllocator::page_of(const Pool& pool) const { return pool.is_small ? small_segment : rules_.large_segment; }

CachingAllocator::At CachingAllocator::after(At piece) {
  const auto next = std::next(piece);
  return next != pieces_.end() && next->first.segment == piece->first.segment ? next : pieces_.end();
}

CachingAllocator::At CachingAllocator::before(At piece) {
  return piece->first.offset == 0 ? pieces_.end() : std::prev(piece);
}

void CachingAllocator::list(At piece, bool is_listed) {
  const auto update = [&](auto& set, const auto& entry) {
    if (is_listed) {
      set.insert(entry);
    } else {
      set.erase(entry);
    }
  };
  Pool& pool = *segment_of(piece->first).pool;
  if (piece->second.use == Use::free) update(pool.free, std::pair(piece->second.bytes, piece->first));
  if (piece->second.use == Use::unmapped) update(pool.unmapped, piece->first);
}

CachingAllocator::At CachingAllocator::add_segment(Pool& pool, Bytes bytes, bool is_expandable) {
  const auto piece = pieces_.emplace_hint(pieces_.end(), Place{segments_.size()},
                                          Piece{bytes, is_expandable ? Use::unmapped : Use::free});
  segments_.push_back({&pool, is_expandable});
  list(piece, true);
  if (!is_expandable) reserve(bytes);
  return piece;
}

/// Leaves `bytes` to the piece, and returns the rest. With none, or all, it returns the piece.
CachingAllocator::At CachingAllocator::split(At piece, Bytes bytes) {
  if (bytes <= 0 || bytes >= piece->second.bytes) return piece;
  list(piece, false);
  const auto rest = pieces_.emplace_hint(std::next(piece), Place{piece->first.segment, piece->first.offset + bytes},
                                         Piece{piece->second.bytes - bytes, piece->second.use});
  piece->second.bytes = bytes;
  list(piece, true);
  list(rest, true);
  return rest;
}

/// Unless it is used then, it joins the neighbours that are like it.
CachingAllocator::At CachingAllocator::turn(At piece, Use use) {
  list(piece, false);
  piece->second.use = use;
  if (use == Use::used) return piece;
  if (const auto next = after(piece); is(next, use)) {
    list(next, false);
    piece->second.bytes += next->second.bytes;
    pieces_.erase(next);
  }
  if (const auto previous = before(piece); is(previous, use)) {
    list(previous, false);
    previous->second.bytes += piece->second.bytes;
    pieces_.erase(std::exchange(piece, previous));
  }
  list(piece, true);
  return piece;
}

void CachingAllocator::reserve(Bytes bytes) { high_ = std::max(high_, reserved_ += bytes); }

CachingAllocator::Place CachingAllocator::take(At piece, Bytes bytes) {
  const Bytes rest = piece->second.bytes - bytes;
  const bool splits_finely = segment_of(piece->first).pool->is_small || rules_.is_expandable;
  if (splits_finely ? rest >= least_block : bytes < rules_.max_split && rest > largest_small) split(piece, bytes);
  return turn(piece, Use::used)->first;
}

// Finding a block

CachingAllocator::At CachingAllocator::best_fit(Pool& pool, Bytes bytes) {
  const auto is_expandable = [&](const auto& entry) { return segment_of(entry.second).is_expandable; };
  // A block counts with what it can grow into.
  const auto reach_of = [&](const auto& entry) {
    const auto next = after(pieces_.find(entry.second));
    return entry.first + (is(next, Use::unmapped) ? next->second.bytes : 0);
  };
  auto best = pool.free.lower_bound({bytes, {}});
  if (!rules_.is_expandable) best = std::find_if_not(best, pool.free.end(), is_expandable);
  if (best == pool.free.end()) return pieces_.end();
  while (is_expandable(*best) && std::next(best) != pool.free.end() && reach_of(*std::next(best)) < reach_of(*best))
    ++best;
  const Bytes too_large = bytes < rules_.max_split ? rules_.max_split : bytes + rules_.max_rounding;
  return best->first >= too_large ? pieces_.end() : pieces_.find(best->second);
}

CachingAllocator::At CachingAllocator::grow(Pool& pool, Bytes bytes) {
  const Bytes segment = bytes < least_own_segment ? page_of(pool) : rounded_up(bytes, small_segment);
  if (reserved_ + segment > cap) return pieces_.end();
  if (rules_.is_expandable) return expand(pool, bytes);
  return reserved_ + segment > room ? pieces_.end() : add_segment(pool, segment, false);
}

/// Maps the lowest stretch of unused addresses that is long enough.
CachingAllocator::At CachingAllocator::expand(Pool& pool, Bytes bytes) {
  auto first = pieces_.end();
  for (auto place = pool.unmapped.begin(); place != pool.unmapped.end() && first == pieces_.end(); ++place) {
    auto start = pieces_.find(*place);
    if (is(before(start), Use::free)) --start;
    Bytes length = 0;
    for (auto piece = start; length < bytes && piece != pieces_.end() && !is(piece, Use::used); piece = after(piece))
      length += piece->second.bytes;
    if (length >= bytes) first = start;
  }
  if (first == pieces_.end()) first = add_segment(pool, whole_range, true);
  if (is(first, Use::unmapped)) first = map(first, bytes);
  while (first != pieces_.end() && first->second.bytes < bytes) first = map(after(first), bytes - first->second.bytes);
  return first;
}

CachingAllocator::At CachingAllocator::map(At piece, Bytes bytes) {
  bytes = std::min(piece->second.bytes, rounded_up(bytes, page_of(*segment_of(piece->first).pool)));
  if (reserved_ + bytes > room) return pieces_.end();
  reserve(bytes);
  split(piece, bytes);
  return turn(piece, Use::free);
}

// Giving memory back

/// Its whole pages.
void CachingAllocator::unmap(At piece) {
  const Bytes page = page_of(*segment_of(piece->first).pool), offset = piece->first.offset;
  const Bytes begin = rounded_up(offset, page), end = (offset + piece->second.bytes) / page * page;
  if (begin >= end) return;
  piece = split(piece, begin - offset);
  split(piece, end - begin);
  reserve(begin - end);
  turn(piece, Use::unmapped);
}

void CachingAllocator::release(At piece) {
  reserve(-piece->second.bytes);
  list(piece, false);
  pieces_.erase(piece);
}

/// The smallest that is enough, or else the largest until they are. Returns whether they were.
bool CachingAllocator::release_oversize(Pool& pool, Bytes bytes) {
  if (rules_.max_split == INT64_MAX) return false;
  bytes = std::max(bytes, rules_.max_split);
  const auto enough = pool.free.lower_bound({bytes, {}});
  std::vector oversize(pool.free.lower_bound({rules_.max_split, {}}), enough);
  if (enough != pool.free.end() && !segment_of(enough->second).is_expandable) oversize = {*enough};
  for (auto entry = oversize.rbegin(); entry != oversize.rend() && bytes > 0; ++entry) {
    const auto piece = pieces_.find(entry->second);
    if (segment_of(entry->second).is_expandable || before(piece) != pieces_.end() || after(piece) != pieces_.end())
      continue;
    bytes -= entry->first;
    release(piece);
  }
  return bytes <= 0;
}

// Starting from a recorded layout

std::vector<std::optional<CachingAllocator::Place>> CachingAllocator::adopt(
    std::span<const analysis::StepTrace::Segment> segments, std::span<const Range> blocks) {
  pools_.clear();
  segments_.clear();
  pieces_.clear();
  reserved_ = 0;
  std::map<Address, std::pair<Address, Place>> by_end;            // each segment's begin, and the place of that
  std::map<const Pool*, std::pair<Address, std::size_t>> ranges;  // the begin and number of each expandable one
  for (const auto& [space, range, use, made, freed] : segments) {
    Pool& pool = pool_for(use.stream, (use.flags & LAYERMEM_SEGMENT_SMALL) != 0);
    if ((use.flags & LAYERMEM_SEGMENT_EXPANDABLE) == 0) {
      by_end[range.end] = {range.begin, add_segment(pool, range.size(), false)->first};
      continue;
    }
    const auto known = ranges.find(&pool);
    if (known == ranges.end() || range.begin - known->second.first >= unlimited)
      ranges[&pool] = {range.begin, add_segment(pool, whole_range, true)->first.segment};
    const Place place{ranges[&pool].second, Range{ranges[&pool].first, range.begin}.size()};
    auto piece = std::prev(pieces_.upper_bound(place));
    if (!is(piece, Use::unmapped)) continue;
    piece = split(piece, place.offset - piece->first.offset);
    split(piece, range.size());
    reserve(piece->second.bytes);
    turn(piece, Use::free);
    by_end[range.end] = {range.begin, place};
  }

  std::map<Address, std::size_t> in_order;
  for (std::size_t i = 0; i < blocks.size(); ++i) in_order[blocks[i].begin] = i;
  std::vector<std::optional<Place>> places(blocks.size());
  for (auto block = in_order.begin(); block != in_order.end(); ++block) {
    const auto [address, i] = *block;
    const auto segment = by_end.upper_bound(address);
    if (segment == by_end.end() || address < segment->second.first) continue;
    const auto [begin, start] = segment->second;
    const Address next = std::next(block) == in_order.end() ? UINT64_MAX : std::next(block)->first;
    places[i] = take_at({start.segment, start.offset + Range{begin, address}.size()}, rounded(blocks[i].size()),
                        static_cast<Bytes>(std::min<Address>(next - address, unlimited)));
  }
  return places;
}

/// The block also has what lies between it and the next, if that was too little to split off.
std::optional<CachingAllocator::Place> CachingAllocator::take_at(Place place, Bytes bytes, Bytes until_next) {
  auto piece = std::prev(pieces_.upper_bound(place));
  if (!is(piece, Use::free)) return std::nullopt;
  piece = split(piece, place.offset - piece->first.offset);
  const auto rest = split(piece, until_next);
  const bool has_rest = rest != piece;
  take(piece, bytes);
  if (has_rest) turn(rest, Use::free);
  return place;
}

}  // namespace layermem::planning
