#include "ledger/thinning.hpp"

#include "ledger/changes.hpp"
#include "ledger/segment_table.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

/// How many changes first bring each space to its highest, in order; and last, how many there are.
std::vector<std::size_t> ends_of_highs(std::span<const Change> changes) {
  struct Level {
    Bytes used = 0, high = 0;
    std::size_t end = 0;
  };
  std::array<Level, UINT8_MAX + 1> levels{};
  for (std::size_t i = 0; i < changes.size(); ++i) {
    if (changes[i].kind != Change::use) continue;
    Level& level = levels[changes[i].space];
    level.used += changes[i].bytes;
    if (level.used > level.high) level = {level.used, level.used, i + 1};
  }
  std::vector<std::size_t> ends{changes.size()};
  for (const Level& level : levels) {
    if (level.end != 0) ends.insert(std::ranges::lower_bound(ends, level.end), level.end);
  }
  return ends;
}

/// Sets the bytes of blocks that are both gained and lost to 0. Two births may share a place, and then one stays.
void cancel_short_lived(std::span<Change> changes) {
  std::vector<Change*> gains(std::bit_ceil(2 * changes.size()));
  for (Change& change : changes) {
    if (change.kind != Change::use) continue;
    Change*& gain = gains[change.birth() & (gains.size() - 1)];
    if (change.bytes > 0) {
      gain = &change;
    } else if (gain != nullptr && gain->birth() == change.birth() && gain->bytes == -change.bytes &&
               gain->subject == change.subject && gain->role == change.role && gain->space == change.space) {
      gain->bytes = change.bytes = 0;
    } else if (gain != nullptr && gain->birth() == change.birth()) {
      gain = nullptr;  // a part of it is lost
    }
  }
}

void add_to_sums(std::vector<Change>& sums, const Change& change) {
  const Change sum = change.kind == Change::use
                         ? Change::of_block(change.space, change.layer(), change.role, change.bytes)
                         : Change::of_segments(change.kind, change.space, change.bytes);
  if (!sums.empty() && sums.back().account() == sum.account()) {
    sums.back().bytes += sum.bytes;
  } else {
    sums.push_back(sum);
  }
}

/// Whether a block comes or goes in a pool, and is not cancelled. Its `use` is the change beside it.
bool is_of_kept_block(std::span<const Change> changes, std::size_t pooled) {
  const std::size_t beside = changes[pooled].bytes > 0 ? pooled + 1 : pooled - 1;
  return beside < changes.size() && changes[beside].kind == Change::use && changes[beside].bytes != 0 &&
         changes[beside].birth() == changes[pooled].birth();
}

/// For the changes from one exact point to the next.
void add_thinned(std::span<Change> changes, Thinness thinness, std::vector<Change>& kept) {
  if (thinness == Thinness::blocks) cancel_short_lived(changes);
  struct Entered {
    std::size_t end = 0, amounts = 0;  // in `kept`, and how many there were until then
  };
  std::vector<Entered> calls;  // by slot
  std::vector<Change> sums, segments;
  std::size_t amounts = 0;
  for (std::size_t i = 0; i < changes.size(); ++i) {
    const Change& change = changes[i];
    if (change.kind == Change::segment) {
      segments.push_back(change);
    } else if (change.kind <= Change::pool) {
      if (change.bytes == 0) continue;
      if (thinness == Thinness::sums || (change.kind == Change::pool && !is_of_kept_block(changes, i))) {
        add_to_sums(sums, change);
        continue;
      }
      kept.push_back(change);
      ++amounts;
    } else if (change.kind == Change::enter || change.kind == Change::exit) {
      if (change.call >= calls.size()) calls.resize(change.call + 1);
      const Entered entered = std::exchange(calls[change.call], {});
      if (change.kind == Change::exit && entered.end != 0 && entered.amounts == amounts) {
        kept[entered.end - 1] = {};
        continue;
      }
      kept.push_back(change);
      if (change.kind == Change::enter) calls[change.call] = {kept.size(), amounts};
    }
  }
  cancel_segments(segments);
  kept.insert(kept.end(), segments.begin(), segments.end());
  net(sums);
  for (const bool gains : {false, true}) {
    for (const Change& sum : sums) {
      if ((sum.bytes > 0) == gains) kept.push_back(sum);
    }
  }
}

}  // namespace

void thin(std::vector<Change>& changes, Thinness thinness) {
  std::vector<Change> kept;
  std::size_t begin = 0;
  for (const std::size_t end : ends_of_highs(changes)) {
    add_thinned(std::span(changes).first(end).subspan(std::exchange(begin, end)), thinness, kept);
  }
  std::erase_if(kept, [](const Change& change) { return change.kind == Change::use && change.bytes == 0; });
  changes = std::vector(kept);
}

}  // namespace layermem::ledger
