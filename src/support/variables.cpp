#include "support/variables.hpp"

#include "support/launcher.hpp"
#include "support/sizes.hpp"

#include <layermem/report.hpp>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <bit>
#include <cmath>
#include <vector>

namespace layermem {
namespace {

/// Reads `4096`, `1e6`, `4M` or `256Ki`.
std::optional<double> parse_count(const std::string& text) {
  std::string typed = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  const bool is_binary = typed.ends_with('i');
  if (is_binary) typed.pop_back();
  const std::size_t power = typed.empty() ? 0 : std::string_view("kmg").find(typed.back()) + 1;
  if (power != 0) typed.pop_back();
  double number = 0;
  if ((is_binary && power == 0) || !absl::SimpleAtod(typed, &number)) return std::nullopt;
  number *= std::pow(is_binary ? 1024 : 1000, power);
  return std::abs(number - std::round(number)) < 1e-6 ? std::optional(std::round(number)) : std::nullopt;
}

std::uint64_t count_variable(const std::string& name, std::uint64_t usual, std::uint64_t most,
                             std::uint64_t least = 16) {
  const std::string text = environment(name.c_str());
  if (text.empty()) return usual;
  const double count = parse_count(text).value_or(0);
  if (count < static_cast<double>(least) || count > static_cast<double>(most)) {
    throw Error(name + ": '" + text + "' is not a whole number from " + std::to_string(least) + " to " +
                std::to_string(most) + "; write it like 4096, 500k or 4M");
  }
  return static_cast<std::uint64_t>(count);
}

}  // namespace

Bytes min_block_variable() {
  const std::string text = environment("LAYERMEM_MIN_BLOCK");
  return text.empty() ? default_min_block : parse_size(text, "LAYERMEM_MIN_BLOCK");
}

std::pair<std::string, std::string> parse_tag(const std::string& text, const std::string& what) {
  const std::size_t equals = text.find('=');
  const std::string key(absl::StripAsciiWhitespace(text.substr(0, equals)));
  if (equals == std::string::npos || key.empty()) throw Error(what + ": '" + text + "' is not KEY=VALUE");
  return {key, std::string(absl::StripAsciiWhitespace(text.substr(equals + 1)))};
}

std::map<std::string, std::string> tags_variable() {
  const std::string text = environment("LAYERMEM_TAG");
  std::vector<std::string> entries(1);
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == ',') {
      entries.emplace_back();
    } else {
      entries.back() += text[i] == '\\' && i + 1 < text.size() ? text[++i] : text[i];
    }
  }
  std::map<std::string, std::string> tags;
  for (const std::string& entry : entries) {
    if (absl::StripAsciiWhitespace(entry).empty()) continue;
    auto [key, value] = parse_tag(entry, "LAYERMEM_TAG");
    tags[key] = std::move(value);
  }
  return tags;
}

std::string format_tags(const std::map<std::string, std::string>& tags) {
  const auto escaped = [](const std::string& text) {
    return absl::StrReplaceAll(text, {{"\\", "\\\\"}, {",", "\\,"}});
  };
  std::string text;
  for (const auto& [key, value] : tags) text += (text.empty() ? "" : ",") + escaped(key) + "=" + escaped(value);
  return text;
}

std::uint64_t journal_events_variable() {
  return std::bit_ceil(count_variable("LAYERMEM_JOURNAL_EVENTS", default_journal_events, most_journal_events));
}

bool sites_variable() { return environment_switch("LAYERMEM_SITES").value_or(true); }

std::uint64_t most_blocks_variable() { return count_variable("LAYERMEM_MAX_BLOCKS", default_most_blocks, 1U << 30U); }

std::set<std::string> parse_loggers(const std::string& text, const std::string& what) {
  std::set<std::string> names =
      absl::StrSplit(absl::AsciiStrToLower(text), absl::ByAnyChar(", \t\r\n"), absl::SkipEmpty());
  for (const std::string& name : names) {
    if (name != "jsonl" && name != "tensorboard" && name != "wandb") {
      throw Error(what + ": there is no logger '" + name + "'; use jsonl, tensorboard or wandb");
    }
  }
  return names;
}

std::set<std::string> loggers_variable() { return parse_loggers(environment("LAYERMEM_LOG"), "LAYERMEM_LOG"); }

std::uint64_t log_every_variable() { return count_variable("LAYERMEM_LOG_EVERY", 1, INT32_MAX, 1); }

void check_variables() {
  loggers_variable();
  log_every_variable();
  min_block_variable();
  journal_events_variable();
  most_blocks_variable();
  sites_variable();
  for (const char* name : {"LAYERMEM_CUDA", "LAYERMEM_CUPTI", "LAYERMEM_NVTX", "LAYERMEM_ENERGY"})
    environment_switch(name);
}

}  // namespace layermem
