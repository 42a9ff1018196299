#include "sources/nvtx/patterns.hpp"

#include <algorithm>
#include <cstdlib>
#include <optional>

namespace layermem::nvtx {
namespace {

constexpr std::string_view separators = " _-.:/#", blanks = " \t\r\n";

std::string_view trimmed(std::string_view text, std::string_view of) {
  text.remove_prefix(std::min(text.find_first_not_of(of), text.size()));
  return text.substr(0, text.find_last_not_of(of) + 1);
}

/// Whatever the job's locale.
char lower(char letter) { return letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter; }

std::vector<std::string> split(std::string_view list) {
  std::vector<std::string> patterns;
  for (std::size_t begin = 0, end = 0; begin < list.size(); begin = ++end) {
    while (end < list.size() && list[end] != ',') end += list[end] == '\\' ? 2 : 1;
    const std::string_view pattern = trimmed(list.substr(begin, end - begin), blanks);
    if (!pattern.empty()) patterns.emplace_back(pattern);
  }
  return patterns;
}

/// Takes the first element of `pattern`, which is no star, and returns how much of `text` it matches. 0 is a mismatch.
std::size_t take(std::string_view& pattern, std::string_view text) {
  const bool is_escaped = pattern.size() > 1 && pattern.front() == '\\';
  const char element = pattern[is_escaped ? 1 : 0];
  pattern.remove_prefix(is_escaped ? 2 : 1);
  if (!is_escaped && (element == ' ' || element == '#'))
    return std::min(text.find_first_not_of(element == ' ' ? separators : "0123456789"), text.size());
  return !text.empty() && lower(text.front()) == lower(element) ? 1 : 0;
}

/// What the first star stands for, if the pattern matches all of `text`.
std::optional<std::string_view> starred(std::string_view pattern, std::string_view text) {
  std::string_view after_star, first;
  std::size_t at = 0, stars = 0, star_begin = 0, star_end = 0;
  while (!pattern.empty() || at < text.size()) {
    if (pattern.starts_with('*')) {
      after_star = pattern = pattern.substr(1);
      star_begin = star_end = at;
      ++stars;
    } else if (const std::size_t length = pattern.empty() ? 0 : take(pattern, text.substr(at)); length != 0) {
      at += length;
    } else if (stars != 0 && star_end < text.size()) {
      pattern = after_star;
      at = ++star_end;
      if (stars == 1) first = text.substr(star_begin, star_end - star_begin);
    } else {
      return std::nullopt;
    }
  }
  return first;
}

}  // namespace

Patterns::Patterns() {
  for (const bool wants_users : {true, false}) {
    for (const RangeOption& option : range_options) {
      const char* const users = std::getenv(option.variable);
      const bool is_users = users != nullptr && *users != '\0';
      if (is_users == wants_users) lists_.push_back({&option, split(is_users ? users : option.defaults), is_users});
    }
  }
}

Match Patterns::match(std::string_view domain, std::string_view name) {
  name = trimmed(name, blanks);
  // What PyTorch's emit_nvtx adds to an operator's name.
  for (const char* detail : {", seq = ", ", op_id = ", ", sizes = "}) name = name.substr(0, name.find(detail));
  const std::string qualified = domain.empty() ? "" : std::string(domain).append(":").append(name);

  for (List& list : lists_) {
    for (const std::string_view pattern : list.patterns) {
      const bool is_exception = pattern.starts_with('!');
      const std::string_view wanted = pattern.substr(is_exception ? 1 : 0);
      std::optional<std::string_view> layer = starred(wanted, name);
      // Else `* forward` would take the domain's name for a layer's.
      if (!layer && !domain.empty() && !wanted.starts_with('*')) layer = starred(wanted, qualified);
      if (!layer) continue;
      list.awaits_match = false;
      if (is_exception) break;
      return {list.option->kind, std::string(trimmed(*layer, " .:/"))};
    }
  }
  return {name.empty() ? RangeKind::ignored : RangeKind::plain, std::string(name)};
}

std::vector<const RangeOption*> Patterns::unmatched() const {
  std::vector<const RangeOption*> options;
  for (const List& list : lists_) {
    if (list.awaits_match) options.push_back(list.option);
  }
  return options;
}

}  // namespace layermem::nvtx
