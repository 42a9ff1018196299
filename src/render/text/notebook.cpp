// Lays a document out as a fragment of HTML, which takes its look from the notebook or document around it.
#include "render/text/document.hpp"
#include "support/text.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

namespace layermem::render {
namespace {

std::string as_html_text(const std::string& raw) {
  return absl::StrReplaceAll(printable(raw),
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}});
}

std::string element(const std::string& tag, const std::string& raw, const char* attributes = "") {
  return absl::StrCat("<", tag, attributes, ">", as_html_text(raw), "</", tag, ">");
}

void add_element(std::string& text, const std::vector<Line>& lines) {
  constexpr std::array tags{"h4", "b", "span", "mark"};
  for (const Line& line : lines) absl::StrAppend(&text, "<div>", element(tags.at(line.style), line.text), "</div>\n");
}

void add_element(std::string& text, const Table& whole) {
  const Table table = whole.compact();
  const auto add_row = [&](const char* tag, const auto& cell) {
    text += "<tr>";
    for (std::size_t i = 0; i < table.columns.size(); ++i) {
      const bool number = table.columns[i].kind == Column::number;
      text += element(tag, cell(i),
                      number ? R"( style="text-align:right")" : R"( style="text-align:left;white-space:pre-wrap")");
    }
    text += "</tr>\n";
  };
  text += "<table><thead>";
  add_row("th", [&](std::size_t i) { return table.columns[i].heading; });
  text += "</thead><tbody>\n";
  for (const Row& row : table.rows) {
    add_row(table.ends_in_total && &row == &table.rows.back() ? "th" : "td", [&](std::size_t i) { return row[i]; });
  }
  text += "</tbody></table>\n";
  for (const std::string& caption : table.captions) text += element("p", caption) + "\n";
}

void add_element(std::string& text, const List& list) {
  text += element("h5", list.title) + "<ul>\n";
  for (const auto& [label, sentence, is_minor] : list.items) {
    absl::StrAppend(&text, "<li>", element("b", label), ": ", as_html_text(sentence), "</li>\n");
  }
  text += "</ul>\n";
}

void add_element(std::string& text, const Code& code) {
  text += "<pre>";
  for (const std::string& line : code.lines) text += as_html_text(line) + "\n";
  text += "</pre>\n";
}

}  // namespace

std::string lay_out_html(const Document& document) {
  std::string text;
  for (const auto& part : document) std::visit([&](const auto& value) { add_element(text, value); }, part);
  return text;
}

void write_notebook(const Summary& summary, const Output& out) {
  // The classes keep MathJax from taking the dollar signs in a name for mathematics.
  out("<div class=\"tex2jax_ignore mathjax_ignore\">\n" + lay_out_html(document_of(summary)) + "</div>\n");
}

}  // namespace layermem::render
