// The report for people, before it is laid out as text, Markdown or HTML. Strings are raw: the layout makes them safe.
#pragma once

#include "analysis/merged.hpp"

#include <variant>

namespace layermem::render {

struct Line {
  enum Style : std::uint8_t { title, strong, plain, warning };
  Style style = plain;
  std::string text;
};

struct Column {
  enum Kind : std::uint8_t { words, number, type };  // where room is short, types are left out
  std::string heading;
  Kind kind = number;
};

using Row = std::vector<std::string>;

/// The first column's heading is the table's title.
struct Table {
  std::vector<Column> columns;
  std::vector<Row> rows;
  bool ends_in_total = false;
  std::vector<double> bars{};  // from 0 to 1, for the first rows; drawn where there is room
  std::vector<std::string> captions{};
};

struct List {
  std::string title;
  std::vector<std::pair<std::string, std::string>> items;  // a label and a sentence
};

/// Its parts are set off from each other.
using Document = std::vector<std::variant<std::vector<Line>, Table, List>>;

inline constexpr const char* nothing = "·";

std::string lay_out_text(const Document& document, bool color);
std::string lay_out_markdown(const Document& document);
std::string lay_out_html(const Document& document);

Document document_of(const analysis::Merged& merged);
/// Only the head, the death and the leaks. Empty if no rank has died.
Document death_document_of(const analysis::Merged& merged);

/// The highest peak first.
std::vector<const analysis::SpaceAcross*> shown_spaces(const analysis::Merged& merged);
/// The title, and the peak or why there is none; for the first space, the warnings too.
std::vector<Line> heading_lines(const analysis::Merged& merged, const analysis::SpaceAcross& space, bool is_first);
/// The target and the tags, where there are any.
std::vector<std::string> labels_of(const RankFigures& rank);
/// The tables that belong to no space.
std::vector<Table> run_tables(const analysis::Merged& merged);
List finding_list(const analysis::Merged& merged, const std::vector<Finding>& findings);

/// `Peak 1 MiB` becomes `Predicted peak 1 MiB`.
std::string predicted(std::string words);
/// Labels the tables of a predicted report, and adds its answer and its doubts.
Document with_prediction(Document report, const analysis::Merged& merged, const analysis::Prediction& plan);

/// What the rank in focus held, and the order of deaths. Empty if there is no such rank.
Document death_of(const analysis::Merged& merged);
/// The call that a rank is in, or died in.
std::string where(const RankFigures& rank);
/// The words before `where`, for a rank that has not finished.
const char* verb_of(State state);
std::string describe(const Failure& failure);

/// `step 2, backward of conv2`.
std::string describe(const Moment& moment);

/// What the reader must know to trust the figures; each item is a label and a sentence.
std::vector<std::pair<std::string, std::string>> notes_of(const analysis::Merged& merged);

/// A sentence for each group of ranks that is missing, dead or still running, and for each file that was left out.
std::vector<std::string> warnings_of(const analysis::Merged& merged);

/// The levels above the blocks: pools' segments, and what the system charges.
std::vector<std::string> readings_of(const SpaceFigures& space);
/// The same at the last reading, for a rank that has not finished.
std::vector<std::string> latest_readings_of(const SpaceFigures& space);

}  // namespace layermem::render
