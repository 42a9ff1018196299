#include "render/formats.hpp"

#include <absl/strings/ascii.h>

namespace layermem::render {
namespace {

constexpr std::array formats{
    Format{.name = "text", .render = as_text, .brief = true, .labels_predictions = true},
    Format{.name = "json", .render = as_json, .labels_predictions = true},
    Format{.name = "csv", .render = as_csv, .labels_predictions = true},
    Format{.name = "markdown", .render = as_markdown, .brief = true, .labels_predictions = true},
    Format{.name = "html", .render = as_html, .brief = true, .pictures = true},
    Format{.name = "trace", .render = as_trace, .pictures = true},
    Format{.name = "lbann", .render = as_lbann},
    Format{.name = "notebook", .render = as_notebook, .brief = true, .labels_predictions = true},
    Format{.name = "death", .render = as_death, .brief = true},
};

}  // namespace

const Format& format_named(std::string_view name) {
  const std::string wanted = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(name)));
  std::string names;
  for (const Format& format : formats) {
    if (format.name == wanted) return format;
    names += (names.empty() ? "" : ", ") + std::string(format.name);
  }
  throw Error("--format: there is no format '" + std::string(name) + "'; use one of " + names);
}

void require_plan_format(const Format& format) {
  if (format.labels_predictions) return;
  throw Error("--format: a plan has no format '" + std::string(format.name) + "'; use text, json, csv or markdown");
}

std::string render(const analysis::Merged& merged, std::string_view format) {
  const Format& chosen = format_named(format);
  if (merged.ranks.empty()) {
    throw Error("nothing has been recorded for this report; call layermem_start, or use layermem run");
  }
  if (merged.prediction) require_plan_format(chosen);
  if (merged.options.brief && !chosen.brief) throw Error("a brief report cannot be rendered as " + std::string(format));
  if (chosen.pictures && !merged.options.pictures)
    throw Error("a report without pictures cannot be rendered as " + std::string(format));
  return chosen.render(merged);
}

}  // namespace layermem::render
