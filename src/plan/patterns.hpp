// Patterns of layers' names, as --checkpoint takes them and as advice prints them.
#pragma once

#include <span>
#include <string>
#include <vector>

namespace layermem::planning {

/// Part by part. `*` is any text within a part, and `{0,2,5-7}` any of those numbers.
bool matches_pattern(const std::string& pattern, const std::string& name);

/// Names that differ in one number, which runs from `first` to `last`; or one name, which is `before`.
struct NameRange {
  std::string before, after{};
  int first = 0, last = -1;

  [[nodiscard]] bool is_one() const { return last < first; }
  [[nodiscard]] std::string pattern() const;
};
std::vector<NameRange> ranges_of(std::span<const std::string> names);

/// A few patterns of `names` that are most like one that matches none.
std::vector<std::string> nearest_patterns(const std::string& pattern, std::span<const std::string> names);

}  // namespace layermem::planning
