// Sizes as people type and read them.
#pragma once

#include <layermem/figures.hpp>

#include <string>
#include <string_view>

namespace layermem {

/// Reads `4096`, `80GiB`, `80 GB` or `1.5g`. kB, MB, ... are powers of 1,000; KiB and a bare letter, of 1,024.
/// Throws Error, whose message starts with `what`.
Bytes parse_size(std::string_view text, std::string_view what);

/// In binary units, such as `512 B` or `61.4 MiB`.
std::string format_size(Bytes bytes);

/// `21%`, or `<1%` for a part that would round to nothing.
std::string format_share(Bytes part, Bytes whole);

}  // namespace layermem
