// Ranges of addresses, and sets of them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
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
struct RangeSet {
  std::map<Address, Address> ends;  // by begin; disjoint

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
    for (const Range part : within(range)) {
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
  [[nodiscard]] std::map<Address, Address>::const_iterator first_ending_after(Address address) const {
    const auto it = ends.upper_bound(address);
    return it != ends.begin() && std::prev(it)->second > address ? std::prev(it) : it;
  }
};

}  // namespace layermem
