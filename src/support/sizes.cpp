#include "support/sizes.hpp"

#include <layermem/report.hpp>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <array>
#include <cmath>
#include <optional>

namespace layermem {
namespace {

std::optional<double> unit_bytes(const std::string& unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const std::size_t letter = std::string_view("kmgtp").find(unit.front());
  const std::string rest = unit.substr(1);
  if (letter == std::string_view::npos) return std::nullopt;
  if (rest == "b") return std::pow(1000.0, letter + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024.0, letter + 1);
  return std::nullopt;
}

}  // namespace

Bytes parse_size(std::string_view text, std::string_view what) {
  const std::string typed = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(text)));
  const std::size_t digits = std::min(typed.find_first_not_of("0123456789."), typed.size());
  const std::optional<double> unit = unit_bytes(std::string(absl::StripAsciiWhitespace(typed.substr(digits))));
  double number = 0;
  if (unit && absl::SimpleAtod(typed.substr(0, digits), &number)) {
    const double bytes = number * *unit;
    const bool part_of_a_byte = *unit == 1 && bytes != std::floor(bytes);
    if (bytes < 0x1p60 && !part_of_a_byte) return std::llround(bytes);
  }
  throw Error(absl::StrFormat("%s: '%s' is not a size; write it like 4096, 64KiB or 1.5 MB", std::string(what),
                              std::string(text)));
}

std::string format_size(Bytes bytes) {
  if (bytes < 1024) return absl::StrFormat("%d B", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1023.95; ++unit) value /= 1024;
  return absl::StrFormat("%.1f %s", std::round(10 * value) / 10, units.at(unit));  // a tie goes up, as in the tables
}

std::string format_share(Bytes part, Bytes whole) {
  const double percent = whole == 0 ? 0 : 100 * static_cast<double>(part) / static_cast<double>(whole);
  return part != 0 && percent < 0.5 ? "<1%" : absl::StrFormat("%.0f%%", std::round(percent));
}

}  // namespace layermem
