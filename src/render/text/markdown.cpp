// Lays a document out as GitHub-flavoured Markdown.
#include "render/text/document.hpp"
#include "support/text.hpp"

#include <absl/strings/ascii.h>

namespace layermem::render {
namespace {

std::string escaped(const std::string& raw) {
  std::string text;
  for (const char c : printable(raw)) {
    if (c == '<') {
      text += "&lt;";
    } else if (c == '&') {
      text += "&amp;";
    } else {
      if (std::string_view("\\`*_[]>|#~$@!").find(c) != std::string_view::npos) text += '\\';
      text += c;
    }
  }
  return text;
}

void add(std::string& text, const std::vector<Line>& lines) {
  constexpr std::array before{"## ", "**", "", "> "}, after{"", "**", "", ""};
  for (const Line& line : lines) text += before.at(line.style) + escaped(line.text) + after.at(line.style) + "\n\n";
}

std::string indented(const std::string& raw) {
  return raw.starts_with("  ") ? "&emsp;" + indented(raw.substr(2)) : escaped(raw);
}

void add(std::string& text, const Table& whole) {
  const Table table = whole.compact();
  const auto add_row = [&](const auto& cell) {
    for (std::size_t i = 0; i < table.columns.size(); ++i) text += "| " + cell(i) + " ";
    text += "|\n";
  };
  add_row([&](std::size_t i) { return escaped(table.columns[i].heading); });
  add_row([&](std::size_t i) { return std::string(table.columns[i].kind == Column::number ? "--:" : "---"); });
  for (const Row& row : table.rows) {
    const bool strong = table.ends_in_total && &row == &table.rows.back();
    add_row([&](std::size_t i) {
      return strong && !row[i].empty() ? "**" + escaped(std::string(absl::StripAsciiWhitespace(row[i]))) + "**"
                                       : indented(row[i]);
    });
  }
  text += "\n";
  for (const std::string& caption : table.captions) text += escaped(caption) + "\n\n";
}

void add(std::string& text, const List& list) {
  text += "### " + list.title + "\n\n";
  for (const auto& [label, sentence, is_minor] : list.items) text += "- **" + label + "**: " + escaped(sentence) + "\n";
  text += "\n";
}

/// No line of it starts with a user's text, so none can end the block.
void add(std::string& text, const Code& code) {
  text += "```python\n";
  for (const std::string& line : code.lines) text += printable(line) + "\n";
  text += "```\n\n";
}

}  // namespace

std::string lay_out_markdown(const Document& document) {
  std::string text;
  for (const auto& part : document) std::visit([&](const auto& value) { add(text, value); }, part);
  if (!text.empty()) text.pop_back();
  return text;
}

void write_markdown(const Summary& summary, const Output& out) { out(lay_out_markdown(document_of(summary))); }

}  // namespace layermem::render
