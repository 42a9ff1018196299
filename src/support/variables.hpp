// The LAYERMEM_* variables that hold more than a word. Functions throw Error, which names the variable.
#pragma once

#include <layermem/figures.hpp>

#include <map>
#include <set>
#include <string>
#include <utility>

namespace layermem {

inline constexpr Bytes default_min_block = 1024;
inline constexpr std::uint64_t default_most_blocks = 1U << 24U;
inline constexpr std::uint64_t default_journal_events = 1U << 18U;
/// Also the most that a reader accepts.
inline constexpr std::uint64_t most_journal_events = std::uint64_t{1} << 26U;

Bytes min_block_variable();

/// Reads `KEY=VALUE`. `what` starts the error's message.
std::pair<std::string, std::string> parse_tag(const std::string& text, const std::string& what);

/// LAYERMEM_TAG is `KEY=VALUE,KEY=VALUE`, where a backslash makes the next character plain.
std::map<std::string, std::string> tags_variable();
std::string format_tags(const std::map<std::string, std::string>& tags);

/// LAYERMEM_JOURNAL_EVENTS, rounded up to a power of two.
std::uint64_t journal_events_variable();

/// LAYERMEM_SITES.
bool sites_variable();
/// LAYERMEM_MAX_BLOCKS.
std::uint64_t most_blocks_variable();

/// Reads a list of `jsonl`, `tensorboard` and `wandb`. `what` starts the error's message.
std::set<std::string> parse_loggers(const std::string& text, const std::string& what);
/// LAYERMEM_LOG.
std::set<std::string> loggers_variable();
/// LAYERMEM_LOG_EVERY.
std::uint64_t log_every_variable();

/// Throws Error for a bad value in a variable that is read only later, where it could not be reported.
void check_variables();

}  // namespace layermem
