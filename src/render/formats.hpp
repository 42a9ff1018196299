// The output formats. They only lay out a Summary.
#pragma once

#include "analysis/diff.hpp"
#include "analysis/summary.hpp"

namespace layermem::render {

using analysis::Summary;

/// It gets a report in parts, as they are made.
using Output = std::function<void(std::string_view)>;

struct Format {
  std::string_view name;
  void (*write)(const Summary&, const Output&);
  bool brief = false;  // needs no rank's layers, only what is merged across ranks
  bool pictures = false;
  bool labels_predictions = false;
  bool is_only_figures = false;  // it has no place for findings and warnings
  bool has_advice = true;
};

/// `text, json, csv, ...`
std::string format_names();

// These throw Error if there is no such format, or the report cannot have it.

const Format& format_named(std::string_view name);
/// A plan has no format that could pass a prediction off as a measurement.
void require_plan_format(const Format& format);
/// Empty if the format has no place for it.
analysis::AdviceList advice_for(const analysis::Merged& merged, const Format& format);
void write(const Summary& summary, std::string_view format, const Output& out);
std::string render(const analysis::Merged& merged, std::string_view format);

/// `format` is text, markdown or json.
std::string render(const analysis::Diff& diff, std::string_view format);
std::string as_json(const analysis::Diff& diff);

}  // namespace layermem::render
