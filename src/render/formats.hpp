// The output formats. Each has a file of its own and a line in formats.cpp.
#pragma once

#include "analysis/merged.hpp"

namespace layermem::render {

std::string as_text(const analysis::Merged& merged);
std::string as_death(const analysis::Merged& merged);
std::string as_markdown(const analysis::Merged& merged);
std::string as_notebook(const analysis::Merged& merged);
std::string as_html(const analysis::Merged& merged);
std::string as_trace(const analysis::Merged& merged);
std::string as_json(const analysis::Merged& merged);
std::string as_csv(const analysis::Merged& merged);
std::string as_lbann(const analysis::Merged& merged);

struct Format {
  std::string_view name;
  std::string (*render)(const analysis::Merged&);
  bool brief = false;  // needs no rank's spaces, only what is merged across ranks
  bool pictures = false;
  bool labels_predictions = false;
};

/// Both throw Error if there is no such format.
const Format& format_named(std::string_view name);
std::string render(const analysis::Merged& merged, std::string_view format);
/// Throws Error if it could pass a prediction off as a measurement.
void require_plan_format(const Format& format);

}  // namespace layermem::render
