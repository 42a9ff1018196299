#include "support/text.hpp"

#include <absl/strings/str_format.h>

#include <clocale>
#include <cwchar>
#include <vector>

namespace layermem {
namespace {

struct Character {
  std::string_view bytes;
  int width;  // negative if it must not reach a terminal
};

bool overrides_direction(wchar_t c) { return (c >= 0x202a && c <= 0x202e) || (c >= 0x2066 && c <= 0x2069); }

std::vector<Character> characters_of(std::string_view text) {
  // The program's own locale must neither matter nor change. Without this one, only ASCII is printable.
  static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
  const locale_t previous = uselocale(utf8);
  std::vector<Character> characters;
  while (!text.empty()) {
    std::mbstate_t state{};
    wchar_t c = 0;
    const std::size_t size = std::mbrtowc(&c, text.data(), text.size(), &state);
    const bool valid = size != 0 && size <= text.size();
    characters.push_back({text.substr(0, valid ? size : 1), valid && !overrides_direction(c) ? wcwidth(c) : -1});
    text.remove_prefix(characters.back().bytes.size());
  }
  uselocale(previous);
  return characters;
}

std::size_t columns(const Character& character) { return character.width < 0 ? 1 : character.width; }

template <class Iterator>
std::size_t bytes_that_fit(Iterator first, const Iterator& last, std::size_t width) {
  std::size_t bytes = 0;
  for (; first != last && columns(*first) <= width; ++first) {
    width -= columns(*first);
    bytes += first->bytes.size();
  }
  return bytes;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (const Character& character : characters_of(text)) {
    if (character.width >= 0) {
      result += character.bytes;
    } else {
      for (const char byte : character.bytes) {
        absl::StrAppendFormat(&result, "\\x%02x", static_cast<unsigned char>(byte));
      }
    }
  }
  return result;
}

std::size_t width_of(std::string_view text) {
  std::size_t width = 0;
  for (const Character& character : characters_of(text)) width += columns(character);
  return width;
}

std::string_view head_of(std::string_view text, std::size_t width) {
  const std::vector<Character> characters = characters_of(text);
  return text.substr(0, bytes_that_fit(characters.begin(), characters.end(), width));
}

std::string counted(std::size_t count, std::string_view noun) {
  return std::to_string(count) + " " + std::string(noun) + (count == 1 ? "" : "s");
}

}  // namespace layermem
