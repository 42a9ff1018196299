#include "render/formats.hpp"

#include <absl/strings/ascii.h>

namespace layermem::render {
namespace {

constexpr std::array formats{
    Format{"text", as_text, true},       Format{"json", as_json, false},
    Format{"csv", as_csv, false},        Format{"markdown", as_markdown, true},
    Format{"html", as_html, true, true}, Format{"trace", as_trace, false, true},
    Format{"lbann", as_lbann, false},    Format{"notebook", as_notebook, true},
    Format{"death", as_death, true},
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

std::string render(const analysis::Merged& merged, std::string_view format) {
  const Format& chosen = format_named(format);
  if (merged.ranks.empty()) {
    throw Error("nothing has been recorded for this report; call layermem_start, or use layermem run");
  }
  if (merged.options.brief && !chosen.brief) throw Error("a brief report cannot be rendered as " + std::string(format));
  if (chosen.pictures && !merged.options.pictures)
    throw Error("a report without pictures cannot be rendered as " + std::string(format));
  return chosen.render(merged);
}

}  // namespace layermem::render
