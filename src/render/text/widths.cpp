#include "render/text/widths.hpp"

#include "support/text.hpp"

#include <algorithm>

namespace layermem::render {
namespace {

constexpr std::size_t narrowest_words = 16;

std::size_t width_of_cells(const Table& table, std::size_t column) {
  std::size_t width = 0;
  for (const Row& row : table.rows) width = std::max(width, width_of(row[column]));
  return width;
}

Slot slot_of(const Table& table, std::size_t column, const std::string& heading) {
  return {column, heading, std::max(width_of_cells(table, column), width_of(heading))};
}

/// Gives each slot its left edge, and returns the right edge of the last.
std::size_t place(Panel& panel) {
  std::size_t left = 0;
  for (Slot& slot : panel) left = (slot.left = left) + slot.width + column_gap;
  return left - column_gap;
}

/// The title runs on over the columns that have no heading. Where there is no room for it, it has a line to itself.
void make_room_for_title(const Table& table, Panel& panel, std::size_t page_width) {
  const std::size_t room = page_width - std::min(place(panel), page_width);
  const auto next = std::ranges::find_if(panel, [](const Slot& slot) { return !slot.heading.empty(); });
  const std::size_t needed = width_of(table.columns.front().heading) + column_gap;
  if (next != panel.end() && next->left < needed && needed - next->left <= room &&
      table.columns[next[-1].column].kind != Column::number) {
    next[-1].width += needed - next->left;
  }
  place(panel);
}

/// Words in the last column may hang under their row.
bool may_hang(const Table& table, const Panel& panel) {
  return panel.size() > 1 && table.columns[panel.back().column].kind == Column::words;
}

/// Narrows the widest columns of words, as far as makes the fewest cells take a further line.
void narrow_words(const Table& table, Panel& panel, std::size_t page_width) {
  if (place(panel) <= page_width) return;
  std::vector<std::map<std::size_t, std::size_t>> counts(panel.size());  // of each slot's cells, by their width
  for (std::size_t i = 0; i < panel.size(); ++i) {
    for (const Row& row : table.rows) ++counts[i][width_of(row[panel[i].column])];
  }
  const auto spare_in = [&](const Slot& slot) {
    return table.columns[slot.column].kind == Column::number ? 0 : slot.width - std::min(slot.width, narrowest_words);
  };
  std::optional<std::size_t> fewest;
  Panel trial = panel;
  const std::span fixed = std::span(trial).first(trial.size() - (may_hang(table, trial) ? 1 : 0));
  for (;; place(trial)) {
    std::size_t breaks = 0;
    for (std::size_t i = 0; i < trial.size(); ++i) {
      const std::size_t room = i < fixed.size() ? trial[i].width : page_width - std::min(page_width, trial[i].left);
      for (auto cells = counts[i].upper_bound(room); cells != counts[i].end(); ++cells) breaks += cells->second;
    }
    if (!fewest || breaks < *fewest) {
      panel = trial;
      if (fixed.back().left + fixed.back().width <= page_width) fewest = breaks;
    }
    Slot& widest = *std::ranges::max_element(fixed, {}, spare_in);
    if (spare_in(widest) == 0) return;
    --widest.width;
  }
}

std::vector<Panel> split(const Table& table, const Panel& all, std::size_t page_width) {
  std::vector<Panel> panels{{all.front()}};
  for (const Slot& slot : std::span(all).subspan(1)) {
    const bool hangs = &slot == &all.back() && may_hang(table, all);
    if (!hangs && panels.back().size() > 1 && place(panels.back()) + column_gap + slot.width > page_width)
      panels.push_back({all.front()});
    panels.back().push_back(slot);
  }
  for (Panel& panel : panels) make_room_for_title(table, panel, page_width);
  return panels;
}

}  // namespace

// Each step is taken only if the table is still too wide.
Fitted fit(const Table& table, std::size_t page_width) {
  const auto column_of = [&](const Slot& slot) -> const Column& { return table.columns[slot.column]; };
  Fitted fitted;
  const auto slots_with = [&](bool has_asides, bool is_short) {
    Panel slots{slot_of(table, 0, "")};
    for (std::size_t i = 1; i < table.columns.size(); ++i) {
      const Column& column = table.columns[i];
      if (column.kind == Column::aside && !has_asides) continue;
      slots.push_back(
          slot_of(table, i, is_short && !column.short_heading.empty() ? column.short_heading : column.heading));
    }
    return slots;
  };
  Panel all = slots_with(true, false);
  if (place(all) > page_width) all = slots_with(false, false);
  if (place(all) > page_width) all = slots_with(true, true);
  if (place(all) > page_width) all = slots_with(false, true);
  for (std::size_t i = all.size(); i-- > 0 && place(all) > page_width;) {
    if (!column_of(all[i]).is_minor) continue;
    fitted.left_out.insert(fitted.left_out.begin(), column_of(all[i]).heading);
    all.erase(all.begin() + static_cast<std::ptrdiff_t>(i));
  }

  narrow_words(table, all, page_width);
  fitted.panels = split(table, all, page_width);
  if (Slot& last = fitted.panels.back().back(); last.left + width_of(last.heading) > page_width) last.heading.clear();
  return fitted;
}

}  // namespace layermem::render
