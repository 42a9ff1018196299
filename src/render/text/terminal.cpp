// Lays a document out in 120 columns.
#include "render/text/document.hpp"
#include "support/text.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace layermem::render {
namespace {

constexpr std::size_t page_width = 120, gap = 2, shortest_bar = 4, longest_bar = 16;
constexpr std::string_view bold = "1", faint = "2", yellow = "33", cyan = "36";

using Widths = std::vector<std::size_t>;  // 0 leaves a column out

std::size_t with_gap(std::size_t width) { return width == 0 ? 0 : width + gap; }

/// With a gap after the last column.
std::size_t line_width(const Widths& widths) {
  return std::transform_reduce(widths.begin(), widths.end(), std::size_t{0}, std::plus(), with_gap);
}

bool has_types(const Table& table) { return table.columns[1].kind == Column::type; }

/// The title runs on over the types, which have no heading. Where room is short, names matter more than types.
Widths widths_of(const Table& table, const std::vector<Row>& rows) {
  Widths widths(table.columns.size());
  for (std::size_t i = 1; i < widths.size(); ++i) widths[i] = width_of(table.columns[i].heading);
  for (const Row& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  if (has_types(table) && line_width(widths) > page_width + gap) widths[1] = 0;
  const std::size_t beside = has_types(table) ? with_gap(widths[1]) : 0;
  widths[0] = std::max(widths[0] + beside, width_of(table.columns[0].heading)) - beside;
  while (line_width(widths) > page_width + gap) --*std::ranges::max_element(widths);
  return widths;
}

std::string bar(double share, std::size_t width) {
  constexpr std::array parts{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto eighths = static_cast<std::size_t>(std::lround(share * 8 * static_cast<double>(width)));
  std::string text;
  for (std::size_t i = 0; i < eighths / 8; ++i) text += "█";
  return text + parts.at(eighths % 8);
}

class Layout {
 public:
  explicit Layout(bool color) : color_(color) {}

  std::string take() { return std::move(text_); }

  void add(const std::vector<Line>& lines) {
    separate();
    for (const Line& line : lines) {
      wrap(line.text, 0, line.style == Line::strong ? bold : line.style == Line::warning ? yellow : "");
    }
  }

  void add(const Table& table) {
    separate();
    std::vector<Row> rows;
    for (const Row& row : table.rows) std::ranges::transform(row, std::back_inserter(rows.emplace_back()), printable);
    const Widths widths = widths_of(table, rows);

    Row headings;
    for (const Column& column : table.columns) headings.push_back(column.heading);
    Widths heading_widths = widths;
    if (has_types(table)) heading_widths[0] += with_gap(std::exchange(heading_widths[1], 0));
    add_row(table, headings, heading_widths, true, "");

    const std::size_t room = std::min(page_width - std::min(line_width(widths), page_width), longest_bar);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const bool has_bar = i < table.bars.size() && room >= shortest_bar;
      add_row(table, rows[i], widths, table.ends_in_total && i + 1 == rows.size(),
              has_bar ? bar(table.bars[i], room) : "");
    }
    for (const std::string& caption : table.captions) wrap(caption, 0, faint);
  }

  void add(const List& list) {
    separate();
    wrap(list.title, 0, bold);
    std::size_t width = 0;
    for (const auto& [label, sentence] : list.items) width = std::max(width, label.size());
    for (const auto& [label, sentence] : list.items) {
      text_ += std::string(gap, ' ') + paint(label, cyan) + std::string(width - label.size() + gap, ' ');
      wrap(sentence, width + 2 * gap, "");
    }
  }

 private:
  void separate() { text_ += text_.empty() ? "" : "\n"; }

  [[nodiscard]] std::string paint(std::string_view text, std::string_view style) const {
    if (!color_ || style.empty() || text.empty()) return std::string(text);
    return "\x1b[" + std::string(style) + "m" + std::string(text) + "\x1b[0m";
  }

  void add_row(const Table& table, const Row& row, const Widths& widths, bool strong, const std::string& drawn_bar) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      if (widths[i] == 0) continue;
      const Column::Kind kind = table.columns[i].kind;
      const std::string cell = shorten(row[i], widths[i]);
      const std::string padding(widths[i] - width_of(cell), ' ');
      const bool dim = kind == Column::type || cell == nothing;
      const std::string painted = paint(cell, strong ? bold : dim ? faint : "");
      line += (kind == Column::number ? padding + painted : painted + padding) + std::string(gap, ' ');
    }
    line += paint(drawn_bar, cyan);
    text_ += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }

  /// Continues the present line, which has `indent` columns already.
  void wrap(const std::string& raw, std::size_t indent, std::string_view style) {
    const std::string safe = printable(raw);
    for (std::string_view rest = safe;;) {
      std::string_view line = head_of(rest, page_width - indent);
      const std::size_t space = line.rfind(' ');
      if (line.size() < rest.size() && rest[line.size()] != ' ' && space != std::string_view::npos) {
        line = line.substr(0, space);
      }
      rest.remove_prefix(std::min(rest.find_first_not_of(' ', line.size()), rest.size()));
      text_ += paint(line.substr(0, line.find_last_not_of(' ') + 1), style) + "\n";
      if (rest.empty()) return;
      text_ += std::string(indent, ' ');
    }
  }

  bool color_;
  std::string text_;
};

}  // namespace

std::string lay_out_text(const Document& document, bool color) {
  Layout layout(color);
  for (const auto& part : document) std::visit([&](const auto& value) { layout.add(value); }, part);
  return layout.take();
}

void write_text(const Summary& summary, const Output& out) {
  out(lay_out_text(document_of(summary), summary.merged.options.color));
}

void write_death(const Summary& summary, const Output& out) {
  out(lay_out_text(death_document_of(summary), summary.merged.options.color));
}

}  // namespace layermem::render
