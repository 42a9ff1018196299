#include "support/target.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <vector>

namespace layermem {
namespace {

bool says_nothing(const std::string& word) {
  constexpr std::array fillers{"nvidia", "tesla", "geforce", "amd", "intel", "cpu", "gpu", "processor"};
  return std::ranges::count(fillers, word) != 0 || word.starts_with("hbm") || word.ends_with("-core") ||
         word.ends_with("-cores");
}

std::string identifier_of(const std::string& model) {
  std::string text = absl::StrReplaceAll(absl::AsciiStrToLower(model), {{"(r)", " "}, {"(tm)", " "}});
  for (const char* rest : {"@", " with ", ","}) text = text.substr(0, text.find(rest));  // the clock, and so on
  std::ranges::replace_if(text, [](char c) { return !absl::ascii_isalnum(c) && c != '-' && c != '.'; }, ' ');
  std::vector<std::string> words = absl::StrSplit(text, ' ', absl::SkipEmpty());
  if (!std::ranges::all_of(words, says_nothing)) std::erase_if(words, says_nothing);
  return absl::StrJoin(words, "-");
}

}  // namespace

std::string target_of(const std::map<std::string, std::string>& hardware) {
  for (const char* part : {"gpu", "cpu"}) {
    if (const auto model = hardware.find(part); model != hardware.end()) return identifier_of(model->second);
  }
  return "";
}

std::string cpu_model(std::string_view cpuinfo) {
  std::map<std::string, std::string> values;
  for (const auto line : absl::StrSplit(std::string(cpuinfo), '\n')) {
    const std::pair<std::string, std::string> entry = absl::StrSplit(line, absl::MaxSplits(':', 1));
    values.emplace(absl::StripAsciiWhitespace(entry.first), absl::StripAsciiWhitespace(entry.second));
  }
  if (values.contains("model name")) return values["model name"];
  if (values.contains("CPU part")) return "Arm " + values["CPU implementer"] + " " + values["CPU part"];
  return values["cpu"];  // POWER
}

}  // namespace layermem
