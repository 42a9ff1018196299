// One row for each rank, space and layer, in bytes.
#include "render/formats.hpp"
#include "support/text.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <utility>

namespace layermem::render {
namespace {

std::string field(const std::string& raw) {
  std::string text = printable(raw);
  // A spreadsheet would run these as formulas.
  if (const std::size_t first = text.find_first_not_of(' ');
      first != std::string::npos && first == text.find_first_of("=+-@")) {
    text.insert(0, "'");
  }
  if (text.find_first_of(",;\"") == std::string::npos) return text;
  return "\"" + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + "\"";
}

}  // namespace

void write_csv(const Summary& summary, const Output& out) {
  const analysis::Merged& merged = summary.merged;
  std::string text = "rank,space,layer,type";
  for (const char* figure : {"at_peak", "max", "live"}) {
    absl::StrAppend(&text, ",", figure, "_bytes");
    for (const Role role : roles) absl::StrAppend(&text, ",", figure, "_", name_of(role));
  }
  text += merged.prediction ? ",predicted\n" : "\n";

  const auto add = [&](Bytes all, const ByRole& bytes) {
    absl::StrAppend(&text, ",", all);
    for (const Role role : roles) absl::StrAppend(&text, ",", bytes[role]);
  };
  for_each_rank(merged, [&](const analysis::WholeRank& whole) {
    const RankFigures& rank = whole.figures;
    for (const SpaceFigures& space : rank.spaces) {
      for (const LayerFigures& layer : space.layers) {
        absl::StrAppend(&text, rank.rank, ",", space.name, ",", field(layer.name), ",", field(layer.type));
        add(total(layer.at_peak), layer.at_peak);
        add(layer.max_bytes, layer.max);
        add(total(layer.live), layer.live);
        text += merged.prediction ? ",true\n" : "\n";
      }
    }
    out(std::exchange(text, {}));
  });
}

}  // namespace layermem::render
