// Lays a document out as text of some width. It never cuts a name short.
#include "render/text/document.hpp"
#include "render/text/widths.hpp"
#include "support/text.hpp"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <utility>

namespace layermem::render {
namespace {

constexpr std::size_t usual_width = 120, least_width = 40, shortest_bar = 8, longest_bar = 16;
constexpr std::string_view bold = "1", faint = "2", yellow = "33", cyan = "36";

std::string bar(double share, std::size_t width) {
  constexpr std::array parts{"", "▏", "▎", "▍", "▌", "▋", "▊", "▉"};
  const auto eighths = static_cast<std::size_t>(std::lround(share * 8 * static_cast<double>(width)));
  std::string text;
  for (std::size_t i = 0; i < eighths / 8; ++i) text += "█";
  return text + parts.at(eighths % 8);
}

/// As much as fits, up to a space if there is one, or else up to a joint of a name.
std::string_view first_line_of(std::string_view text, std::size_t width) {
  const std::string_view line = head_of(text, width);
  if (line.size() == text.size() || text[line.size()] == ' ') return line;
  for (const char* breaks : {" ", "./_"}) {
    const std::size_t last = line.find_last_of(breaks);
    if (last != std::string_view::npos && last > line.find_first_not_of(' ')) return line.substr(0, last + 1);
  }
  return line;
}

class Layout {
 public:
  explicit Layout(const ReportOptions& options)
      : color_(options.color),
        width_(options.width <= 0 ? usual_width : std::max(least_width, static_cast<std::size_t>(options.width))) {}

  std::string take() { return std::move(text_); }

  void add(const std::vector<Line>& lines) {
    separate();
    for (const Line& line : lines) {
      add_paragraph(line.text, 0, line.style == Line::strong ? bold : line.style == Line::warning ? yellow : "");
    }
  }

  void add(const Table& whole) {
    Table table = whole.compact();
    for (Column& column : table.columns) column.heading = printable(column.heading);
    for (Row& row : table.rows) std::ranges::transform(row, row.begin(), printable);
    const Fitted fitted = fit(table, width_);
    for (const Panel& panel : fitted.panels) {
      separate();
      add_headings(table, panel);
      const std::size_t end = panel.back().left + panel.back().width + column_gap;
      const std::size_t room = std::min(width_ - std::min(end, width_), longest_bar);
      for (std::size_t i = 0; i < table.rows.size(); ++i) {
        const bool is_total = table.ends_in_total && i + 1 == table.rows.size();
        for (const Slot& slot : panel) {
          const std::string& cell = table.rows[i][slot.column];
          const Column::Kind kind = table.columns[slot.column].kind;
          if (&slot == &panel.back() && slot.column != 0 && kind == Column::words &&
              slot.left + width_of(cell) > width_) {
            hang(table.columns[slot.column].heading, cell,
                 table.columns[0].kind == Column::number ? panel[1].left : 2 * column_gap);
          } else {
            put(cell, slot, kind, is_total ? bold : kind == Column::aside || cell == nothing ? faint : "");
          }
        }
        if (i < table.bars.size() && room >= shortest_bar) put(bar(table.bars[i], room), end, cyan);
        end_line();
      }
    }
    if (!fitted.left_out.empty())
      add_paragraph("In the totals, but not shown: " + absl::StrJoin(fitted.left_out, ", ") + ".", 0, faint);
    for (const std::string& caption : table.captions) add_paragraph(caption, 0, faint);
  }

  void add(const List& list) {
    separate();
    add_paragraph(list.title, 0, bold);
    std::size_t width = 0;
    for (const auto& [label, sentence, is_minor] : list.items) width = std::max(width, label.size());
    for (const auto& [label, sentence, is_minor] : list.items) {
      put(label, column_gap, cyan);
      add_paragraph(sentence, width + 2 * column_gap, "");
    }
  }

  void add(const Code& code) {
    separate();
    for (const std::string& line : code.lines) text_ += printable(line) + "\n";
  }

 private:
  void separate() { text_ += text_.empty() ? "" : "\n"; }

  void end_line() {
    text_ += "\n";
    column_ = 0;
  }

  void write(std::string_view text, std::size_t left, std::string_view style) {
    text = text.substr(0, text.find_last_not_of(' ') + 1);
    text_.append(left - column_, ' ');
    text_ += color_ && !style.empty() ? "\x1b[" + std::string(style) + "m" + std::string(text) + "\x1b[0m"
                                      : std::string(text);
    column_ = left + width_of(text);
  }

  /// Its first line starts at `left`, and the others at `indent`.
  void wrap(std::string_view rest, std::size_t left, std::size_t indent, std::string_view style) {
    for (;; left = indent) {
      const std::string_view line = first_line_of(rest, width_ - left);
      rest.remove_prefix(std::min(rest.find_first_not_of(' ', line.size()), rest.size()));
      write(line, left, style);
      if (rest.empty()) return;
      end_line();
    }
  }

  void add_paragraph(const std::string& raw, std::size_t indent, std::string_view style) {
    wrap(printable(raw), indent, indent, style);
    end_line();
  }

  /// A cell that would touch the one before it, or pass the edge, starts a new line.
  void put(const std::string& text, std::size_t left, std::string_view style) {
    if (text.empty()) return;
    constexpr std::size_t indent = 2 * column_gap;
    const std::size_t last_start = width_ - std::min(width_of(text), width_ - indent);
    if (column_ != 0 && (column_ + column_gap > left || left > last_start)) end_line();
    wrap(text, std::min(left, last_start), indent, style);
  }

  void put(const std::string& text, const Slot& slot, Column::Kind kind, std::string_view style) {
    put(text, slot.left + (kind == Column::number ? slot.width - width_of(text) : 0), style);
  }

  /// A row's last cell, for which there is no room beside the others.
  void hang(const std::string& heading, const std::string& cell, std::size_t left) {
    if (cell.empty()) return;
    if (column_ != 0) end_line();
    put(heading.empty() ? cell : heading + " " + cell, left + column_gap, faint);
  }

  void add_headings(const Table& table, const Panel& panel) {
    put(table.columns.front().heading, 0, bold);
    for (const Slot& slot : std::span(panel).subspan(1)) put(slot.heading, slot, table.columns[slot.column].kind, bold);
    end_line();
  }

  bool color_;
  std::size_t width_;
  std::string text_;
  std::size_t column_ = 0;  // where the present line ends
};

}  // namespace

std::string lay_out_text(const Document& document, const ReportOptions& options) {
  Layout layout(options);
  for (const auto& part : document) std::visit([&](const auto& value) { layout.add(value); }, part);
  return layout.take();
}

void write_text(const Summary& summary, const Output& out) {
  out(lay_out_text(document_of(summary), summary.merged.options));
}

void write_death(const Summary& summary, const Output& out) {
  out(lay_out_text(death_document_of(summary), summary.merged.options));
}

}  // namespace layermem::render
