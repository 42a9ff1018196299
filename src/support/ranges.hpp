// Ranges of addresses, and sets of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace layermem {

using Address = std::uint64_t;

struct Range {
  Address begin = 0, end = 0;

  static Range of(Address address, std::int64_t bytes) { return {address, address + static_cast<Address>(bytes)}; }
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(end - begin); }
  bool operator==(const Range&) const = default;
  [[nodiscard]] Range within(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

/// A set of addresses.
template <template <class> class Allocator>
struct BasicRangeSet {
  std::map<Address, Address, std::less<Address>, Allocator<std::pair<const Address, Address>>>
      ends;  // by begin; disjoint

  /// The first part of `range` that is in the set.
  [[nodiscard]] std::optional<Range> first_within(Range range) const {
    const auto it = first_ending_after(range.begin);
    if (range.size() == 0 || it == ends.end() || it->first >= range.end) return std::nullopt;
    return range.within({it->first, it->second});
  }

  /// The parts of `range` that are in the set, in order.
  [[nodiscard]] std::vector<Range> within(Range range) const {
    std::vector<Range> parts;
    if (range.size() == 0) return parts;
    for (auto it = first_ending_after(range.begin); it != ends.end() && it->first < range.end; ++it) {
      parts.push_back(range.within({it->first, it->second}));
    }
    return parts;
  }

  [[nodiscard]] bool covers(Range range) const {
    for (auto it = first_ending_after(range.begin); it != ends.end() && it->first <= range.begin; ++it) {
      range.begin = it->second;
      if (range.begin >= range.end) return true;
    }
    return false;
  }

  /// Returns how many addresses were in the set.
  std::int64_t remove(Range range) {
    std::int64_t removed = 0;
    while (const std::optional<Range> first = first_within(range)) {
      const Range part = *first;
      const auto it = first_ending_after(part.begin);
      const Range whole{it->first, it->second};
      ends.erase(it);
      if (whole.begin < part.begin) ends[whole.begin] = part.begin;
      if (part.end < whole.end) ends[part.end] = whole.end;
      removed += part.size();
    }
    return removed;
  }

  /// Returns how many addresses are new.
  std::int64_t add(Range range) {
    if (range.size() == 0) return 0;
    const std::int64_t known = remove(range);
    ends[range.begin] = range.end;
    return range.size() - known;
  }

 private:
  [[nodiscard]] typename decltype(ends)::const_iterator first_ending_after(Address address) const {
    const auto it = ends.upper_bound(address);
    return it != ends.begin() && std::prev(it)->second > address ? std::prev(it) : it;
  }
};
using RangeSet = BasicRangeSet<std::allocator>;

}  // namespace layermem
