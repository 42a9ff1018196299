// The report for people, before it is laid out as text, Markdown or HTML. Strings are raw: the layout makes them safe.
#pragma once

#include "analysis/verdicts.hpp"
#include "render/formats.hpp"

#include <variant>

namespace layermem::render {

using analysis::describe, analysis::how_it_ended, analysis::latest_readings_of, analysis::readings_of,
    analysis::verb_of, analysis::verdict_on, analysis::where;

struct Line {
  enum Style : std::uint8_t { title, strong, plain, warning };
  Style style = plain;
  std::string text;
};

struct Column {
  enum Kind : std::uint8_t { words, number, aside };
  std::string heading;
  Kind kind = number;
  // Where room is short, asides are left out, then headings are shortened, and then minor columns are left out.
  std::string short_heading{};
  bool is_minor = false;
};

using Row = std::vector<std::string>;

/// The first column's heading is the table's title. Spaces at the start of a row indent it. An empty column is not
/// shown.
struct Table {
  std::vector<Column> columns;
  std::vector<Row> rows;
  bool ends_in_total = false;
  std::vector<double> bars{};  // from 0 to 1, for the first rows; drawn where there is room
  std::vector<std::string> captions{};

  /// Without its empty columns.
  [[nodiscard]] Table compact() const;
};

struct List {
  std::string title;
  std::vector<analysis::Note> items;
};

/// It is never wrapped, so that it can be pasted.
struct Code {
  std::vector<std::string> lines;
};

/// Its parts are set off from each other.
using Document = std::vector<std::variant<std::vector<Line>, Table, List, Code>>;

inline constexpr const char* nothing = "·";

std::string lay_out_text(const Document& document, const ReportOptions& options);
std::string lay_out_markdown(const Document& document);
std::string lay_out_html(const Document& document);

Document document_of(const Summary& summary);
/// Only the head, the death and the findings. Empty if no rank has died.
Document death_document_of(const Summary& summary);

/// The title, and the peak or why there is none; for the first space, the warnings too.
std::vector<Line> heading_lines(const Summary& summary, const analysis::SpaceAcross& space, bool is_first);
/// The target and the tags, where there are any.
std::vector<std::string> labels_of(const RankFigures& rank);
/// The blocks that leak, and those at a failure that the account of a death does not have.
std::vector<Table> alarm_tables(const Summary& summary);
/// The tables that belong to no space.
std::vector<Table> run_tables(const Summary& summary);
List finding_list(const Summary& summary);

/// `Peak 1 MiB` becomes `Predicted peak 1 MiB`.
std::string predicted(std::string words);
/// Labels the tables of a predicted report, and adds its answer and its doubts.
Document with_prediction(Document report, const Summary& summary, const analysis::Prediction& plan);

/// The answer of a plan, with its need and its warnings.
std::vector<Line> answer_lines(const Summary& summary, const analysis::Prediction& plan);

/// The table of changes, if there are any; and if asked, the code that makes each.
Document advice_of(const Summary& summary, bool with_code);

/// What the rank in focus held, and the order of deaths. Empty if there is no such rank.
Document death_of(const Summary& summary);

}  // namespace layermem::render
