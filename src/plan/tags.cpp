#include "plan/tags.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace layermem::planning {
namespace {

std::optional<double> positive_number(const std::string& text) {
  double number = 0;
  const bool is_decimal = text.find_first_of("xX") == std::string::npos && absl::SimpleAtod(text, &number);
  return is_decimal && 1e-12 <= number && number <= 1e15 ? std::optional(number) : std::nullopt;
}

}  // namespace

std::string text_of(double value) { return absl::StrFormat("%.15g", value); }

double value_in(const Run& run, const std::string& tag) {
  const auto found = run.tags.find(tag);
  if (found == run.tags.end()) {
    const auto key = [](std::string* text, const auto& entry) { *text += entry.first; };
    throw Error(absl::StrFormat("%s has no tag '%s'%s; record it with --tag %s=VALUE", run.name, tag,
                                run.tags.empty() ? "" : ", only " + absl::StrJoin(run.tags, ", ", key), tag));
  }
  if (const std::optional<double> value = positive_number(found->second)) return *value;
  throw Error(absl::StrFormat("%s: the tag %s is '%s', which is not a number above 0", run.name, tag, found->second));
}

double value_to_set(const std::string& tag, const std::string& text) {
  if (const std::optional<double> value = positive_number(text)) return *value;
  throw Error("--set: '" + text + "' is not a number above 0; " +
              (tag == "grid" ? "for a grid, use --grid" : "write it like " + tag + "=64"));
}

bool may_change_weights(const std::string& tag) { return !absl::StrContains(absl::AsciiStrToLower(tag), "batch"); }

std::string weights_grow_with(const std::string& tag) {
  return "The weights differ between the runs, and are taken to grow with " + tag + ".";
}

}  // namespace layermem::planning
