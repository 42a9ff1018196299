// The formats of `layermem diff`.
#pragma once

#include "analysis/diff.hpp"

namespace layermem::render {

/// `format` is text, markdown or json.
std::string render(const analysis::Diff& diff, std::string_view format);
std::string as_json(const analysis::Diff& diff);

}  // namespace layermem::render
