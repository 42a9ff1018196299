// Fits a table's columns into a terminal.
#pragma once

#include "render/text/document.hpp"

namespace layermem::render {

inline constexpr std::size_t column_gap = 2;

/// Where a column is. Words may be wider than their slot, but numbers never are.
struct Slot {
  std::size_t column = 0;
  std::string heading;
  std::size_t width = 0, left = 0;
};

/// Columns side by side. Each panel starts with the table's first.
using Panel = std::vector<Slot>;

struct Fitted {
  std::vector<Panel> panels;
  std::vector<std::string> left_out;  // the headings of minor columns
};

/// The table's text is printable.
Fitted fit(const Table& table, std::size_t page_width);

}  // namespace layermem::render
