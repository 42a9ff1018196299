#include "render/formats.hpp"

#include "plan/plan.hpp"

#include <absl/strings/ascii.h>

namespace layermem::render {

using Writer = void(const Summary&, const Output&);
Writer write_text, write_json, write_csv, write_markdown, write_html, write_trace, write_lbann, write_notebook,
    write_death;

namespace {

constexpr std::array formats{
    Format{.name = "text", .write = write_text, .brief = true, .labels_predictions = true},
    Format{.name = "json", .write = write_json, .labels_predictions = true},
    Format{.name = "csv", .write = write_csv, .labels_predictions = true, .is_only_figures = true, .has_advice = false},
    Format{.name = "markdown", .write = write_markdown, .brief = true, .labels_predictions = true},
    Format{.name = "html", .write = write_html, .brief = true, .pictures = true, .labels_predictions = true},
    Format{.name = "trace", .write = write_trace, .pictures = true, .has_advice = false},
    Format{.name = "lbann", .write = write_lbann, .has_advice = false},
    Format{.name = "notebook", .write = write_notebook, .brief = true, .labels_predictions = true},
    Format{.name = "death", .write = write_death, .brief = true},
};

}  // namespace

std::string format_names() {
  std::string names;
  for (const Format& format : formats) names += (names.empty() ? "" : ", ") + std::string(format.name);
  return names;
}

const Format& format_named(std::string_view name) {
  const std::string wanted = absl::AsciiStrToLower(absl::StripAsciiWhitespace(std::string(name)));
  for (const Format& format : formats) {
    if (format.name == wanted) return format;
  }
  throw Error("--format: there is no format '" + std::string(name) + "'; use one of " + format_names());
}

void require_plan_format(const Format& format) {
  if (format.labels_predictions) return;
  throw Error("--format: a plan has no format '" + std::string(format.name) +
              "'; use text, json, csv, markdown or html");
}

analysis::AdviceList advice_for(const analysis::Merged& merged, const Format& format) {
  return format.has_advice && !merged.options.now ? planning::advice_in(merged) : analysis::AdviceList{};
}

void write(const Summary& summary, std::string_view format, const Output& out) {
  const analysis::Merged& merged = summary.merged;
  const Format& chosen = format_named(format);
  if (merged.ranks.empty()) {
    throw Error("nothing has been recorded for this report; call layermem_start, or use layermem run");
  }
  if (merged.prediction) require_plan_format(chosen);
  if (merged.options.brief && !chosen.brief) throw Error("a brief report cannot be rendered as " + std::string(format));
  if (chosen.pictures && !merged.options.pictures)
    throw Error("a report without pictures cannot be rendered as " + std::string(format));
  chosen.write(summary, out);
}

std::string render(const analysis::Merged& merged, std::string_view format) {
  std::string text;
  write(Summary(merged, advice_for(merged, format_named(format))), format,
        [&](std::string_view part) { text += part; });
  return text;
}

}  // namespace layermem::render
