// Users' text, made safe to show.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace layermem {

/// Control characters, direction overrides and invalid UTF-8 become escapes such as `\x1b`.
std::string printable(std::string_view text);

/// Terminal columns of printable text.
std::size_t width_of(std::string_view text);

/// The longest start of printable `text` that fits in `width` columns.
std::string_view head_of(std::string_view text, std::size_t width);

/// `1 step`, `2 steps`.
std::string counted(std::size_t count, std::string_view noun);

/// Writes `layermem: message` as one line to standard error, unless the job has closed that or nobody reads it.
void warn(std::string_view message);
/// Whether standard error is still the file that the process started with.
bool has_first_stderr();
/// Writes `line` as it is, and allocates nothing.
void say(std::string_view line);

}  // namespace layermem
