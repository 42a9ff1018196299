#include "plan/patterns.hpp"

#include "support/text.hpp"

#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <fnmatch.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>

namespace layermem::planning {
namespace {

std::vector<std::string> name_parts(const std::string& name) { return absl::StrSplit(name, '.'); }

std::optional<int> plain_number(const std::string& text) {
  int number = 0;
  return absl::SimpleAtoi(text, &number) && std::to_string(number) == text && number >= 0 && number < INT32_MAX
             ? std::optional(number)
             : std::nullopt;
}

bool matches_part(const std::string& pattern, const std::string& part) {
  if (pattern == part) return true;
  if (!pattern.starts_with('{') || !pattern.ends_with('}'))
    return pattern.find('*') != std::string::npos && fnmatch(pattern.c_str(), part.c_str(), FNM_NOESCAPE) == 0;
  const std::vector<std::string> choices = absl::StrSplit(pattern.substr(1, pattern.size() - 2), ',');
  const std::optional<int> number = plain_number(part);
  return number && std::ranges::any_of(choices, [&](const std::string& choice) {
           const std::vector<std::string> ends = absl::StrSplit(choice, '-');
           int first = 0, last = 0;
           return absl::SimpleAtoi(ends.front(), &first) && absl::SimpleAtoi(ends.back(), &last) && first <= *number &&
                  *number <= last;
         });
}

/// The fewest edits that turn `typed` into an end of `name`.
std::size_t edits_to_end(std::string_view typed, std::string_view name) {
  std::vector<std::size_t> row(name.size() + 1);
  for (const char c : typed) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 0; i < name.size(); ++i)
      diagonal = std::exchange(row[i + 1], std::min({row[i] + 1, row[i + 1] + 1, diagonal + (c == name[i] ? 0 : 1)}));
  }
  return row.back();
}

}  // namespace

bool matches_pattern(const std::string& pattern, const std::string& name) {
  return pattern == name || (std::ranges::count(pattern, '.') == std::ranges::count(name, '.') &&
                             pattern.find_first_of("*{") != std::string::npos &&
                             std::ranges::equal(name_parts(pattern), name_parts(name), matches_part));
}

std::string NameRange::pattern() const {
  return is_one() ? before : absl::StrFormat("%s{%d-%d}%s", before, first, last, after);
}

std::vector<NameRange> ranges_of(std::span<const std::string> names) {
  std::vector<NameRange> ranges;
  std::map<std::pair<std::string, std::string>, std::size_t> latest;
  for (const std::string& name : names) {
    const std::vector<std::string> parts = name_parts(name);
    const auto last = std::ranges::find_if(parts.rbegin(), parts.rend(),
                                           [](const auto& part) { return plain_number(part).has_value(); });
    if (last == parts.rend() || name.find_first_of("{}") != std::string::npos || printable(name) != name) {
      ranges.push_back({name});
      continue;
    }
    const std::string before = absl::StrJoin(parts.begin(), last.base(), ".");
    const int number = plain_number(*last).value_or(0);
    const NameRange range{before.substr(0, before.size() - last->size()), name.substr(before.size()), number, number};
    const auto [known, is_new] = latest.try_emplace({range.before, range.after});
    if (!is_new && ranges[known->second].last + 1 == number) {
      ++ranges[known->second].last;
    } else {
      known->second = ranges.size();
      ranges.push_back(range);
    }
  }
  for (NameRange& range : ranges) {
    if (range.first == range.last) range = {range.before + std::to_string(range.first) + range.after};
  }
  return ranges;
}

std::vector<std::string> nearest_patterns(const std::string& pattern, std::span<const std::string> names) {
  constexpr std::size_t most = 3, longest = 256;
  const auto generalized = [](const std::string& name) {
    std::vector<std::string> parts = name_parts(name);
    for (std::string& part : parts) part = plain_number(part) || part.starts_with('{') ? "*" : part;
    return absl::StrJoin(parts, ".");
  };
  std::set<std::string> all;
  for (const std::string& name : names) all.insert(generalized(name));
  const std::string typed = generalized(pattern.substr(0, longest));
  std::set<std::tuple<std::size_t, std::size_t, std::string>> ranked;
  for (const std::string& each : all) ranked.emplace(edits_to_end(typed, each), each.size(), each);
  std::vector<std::string> nearest;
  for (const auto& [edits, size, each] : ranked) {
    if (nearest.size() < most) nearest.push_back(each);
  }
  return nearest;
}

}  // namespace layermem::planning
