#include "plan/allocator_settings.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <bit>

namespace layermem::planning {
namespace {

using Setting = std::pair<std::string, std::string>;

constexpr const char *collection_key = "garbage_collection_threshold", *cap_key = "per_process_memory_fraction";

/// In lower case, and without spaces, quotes, or a variable's name in front.
std::string plain_settings(std::string_view typed) {
  std::string text = absl::StrReplaceAll(
      absl::AsciiStrToLower(std::string(typed)),
      {{"\"", ""}, {"'", ""}, {"`", ""}, {"“", ""}, {"”", ""}, {"‘", ""}, {"’", ""}, {"\u00a0", ""}, {"\ufeff", ""}});
  std::erase_if(text, [](char letter) { return absl::ascii_isspace(letter); });
  const std::string_view variable = "_alloc_conf=";
  if (const std::size_t at = text.find(variable); at != std::string::npos) text.erase(0, at + variable.size());
  return text;
}

/// A comma between brackets ends no setting.
std::vector<Setting> settings_in(const std::string& text) {
  std::vector<Setting> settings;
  bool is_in_list = false;
  for (const absl::string_view part : absl::StrSplit(text, ',', absl::SkipEmpty())) {
    if (is_in_list) {
      settings.back().second += "," + std::string(part);
    } else {
      settings.push_back(absl::StrSplit(part, absl::MaxSplits(absl::ByAnyChar(":="), 1)));
    }
    is_in_list = settings.back().second.starts_with('[') && part.back() != ']';
  }
  return settings;
}

[[noreturn]] void refuse_value(const Setting& setting, const std::string& wanted) {
  throw Error(absl::StrFormat("%s takes %s, and not '%s'", setting.first, wanted, setting.second));
}

Bytes mebibytes_of(const Setting& setting, Bytes least) {
  Bytes count = 0;
  if (!absl::SimpleAtoi(setting.second, &count) || count < least / mebibyte)
    refuse_value(setting, absl::StrFormat("a whole number of %d or more", least / mebibyte));
  return std::min(count, Bytes{1} << 30U) * mebibyte;
}

/// `4`, or by sizes in MiB: `[256:1,512:2,>:4]`.
void read_divisions(const Setting& setting, std::array<Bytes, 16>& divisions) {
  const auto power_of_two = [&](absl::string_view word, bool may_be_zero) {
    std::uint32_t number = 0;
    if (!absl::SimpleAtoi(word, &number) || (number == 0 ? !may_be_zero : !std::has_single_bit(number)))
      refuse_value(setting, "a power of two, or a list such as [256:1,512:2,>:4]");
    return number;
  };
  const std::string& value = setting.second;
  if (!value.starts_with('[') || !value.ends_with(']')) return divisions.fill(power_of_two(value, false));
  std::ptrdiff_t last = 0;
  bool is_first = true;
  for (const Setting& entry : settings_in(value.substr(1, value.size() - 2))) {
    const Bytes count = power_of_two(entry.second, true);
    if (entry.first == ">") {
      std::fill(divisions.begin() + last + 1, divisions.end(), count);
      continue;
    }
    last = std::min(std::countr_zero(power_of_two(entry.first, false)), 15);
    std::fill(divisions.begin() + (std::exchange(is_first, false) ? 0 : last), divisions.begin() + last + 1, count);
  }
}

/// False if the setting is no rule.
bool read_rule(const Setting& setting, AllocatorSettings::Rules& rules) {
  const auto& [key, value] = setting;
  if (key == "expandable_segments") {
    if (value != "True" && value != "False") refuse_value(setting, "True or False");
    rules.is_expandable = value == "True";
  } else if (key == "max_split_size_mb") {
    rules.max_split = mebibytes_of(setting, rules.large_segment);
  } else if (key == "max_non_split_rounding_mb") {
    rules.max_rounding = mebibytes_of(setting, rules.large_segment);
  } else if (key == "roundup_power2_divisions") {
    read_divisions(setting, rules.divisions);
  } else {
    return key == "large_segment_size_mb";
  }
  return true;
}

bool leaves_device_memory_alone(const Setting& setting) {
  constexpr std::array keys{"release_lock_on_cudamalloc",     "pinned_use_cuda_host_register",
                            "pinned_num_register_threads",    "pinned_use_background_threads",
                            "pinned_reserve_segment_size_mb", "pinned_max_round_threshold_mb",
                            "pinned_max_cached_size_mb",      "pinned_free_catch_all"};
  if (std::ranges::count(keys, setting.first) == 0) return setting == Setting("backend", "native");
  const auto is_plain = [](char letter) { return absl::ascii_isalnum(letter); };
  if (setting.second.empty() || !std::ranges::all_of(setting.second, is_plain))
    refuse_value(setting, "a whole number, True or False");
  return true;
}

AllocatorSettings parsed_settings(const std::string& text, bool is_recorded) {
  std::vector<Setting> settings = settings_in(text == "default" ? "" : text);
  AllocatorSettings parsed;
  for (Setting& setting : settings) {
    if (setting.second == "true" || setting.second == "false")
      setting.second[0] = absl::ascii_toupper(setting.second[0]);
    if (setting.first == "large_segment_size_mb")
      parsed.rules.large_segment = parsed.rules.max_rounding = mebibytes_of(setting, 11 * mebibyte);
  }
  for (const Setting& setting : settings) {
    if (read_rule(setting, parsed.rules)) continue;
    const bool is_taken = is_recorded && (setting.first == collection_key || setting.first == cap_key);
    if (!is_taken && !leaves_device_memory_alone(setting)) {
      throw Error("the setting '" + setting.first + (setting.first == "backend" ? ":" + setting.second : "") +
                  "' is not modelled; there are expandable_segments, max_split_size_mb, max_non_split_rounding_mb, "
                  "roundup_power2_divisions and large_segment_size_mb");
    }
    parsed.collects_garbage |= setting.first == collection_key;
    if (!is_taken) parsed.others.push_back(setting.first + ":" + setting.second);
  }
  if (parsed.rules.max_split == INT64_MAX)
    parsed.rules.max_rounding = AllocatorSettings::Rules{}.max_rounding;  // unused
  if (!settings.empty()) parsed.text = absl::StrJoin(settings, ",", absl::PairFormatter(":"));
  return parsed;
}

}  // namespace

AllocatorSettings typed_settings(std::string_view text) try {
  return parsed_settings(plain_settings(text), false);
} catch (const Error& error) {
  throw Error(std::string("--allocator: ") + error.what());
}

AllocatorSettings recorded_settings(std::string_view text) { return parsed_settings(plain_settings(text), true); }

}  // namespace layermem::planning
