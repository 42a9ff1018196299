// The changes that would lower the peak.
#include "render/text/document.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_split.h>

namespace layermem::render {
namespace {

/// A setting of the allocator leaves the peak as it is.
std::string saving_of(const Advice& entry, Bytes before) {
  const bool is_of_cache = entry.kind == "allocator";
  const Bytes saved = is_of_cache ? entry.saves_bytes : before - entry.peak_bytes;
  if (saved == 0) return "nothing";
  return (saved < 0 ? "-" : "") +
         (is_of_cache ? format_size(std::abs(saved)) + " cached" : format_share(std::abs(saved), before));
}

}  // namespace

Document advice_of(const Summary& summary, bool with_code) {
  const analysis::Merged& merged = summary.merged;
  const analysis::AdviceList& advice = summary.advice;
  if (advice.entries.empty()) return {};
  const bool is_given = merged.prediction && !merged.prediction->is_advised;
  Table table{{{is_given ? "Changes (predicted)" : "What to do (predicted)", Column::words},
               {"peak"},
               {"saves"},
               {"costs (estimated)", Column::words}},
              {}};
  Document code;
  for (std::size_t number = 1; const Advice& entry : advice.entries) {
    table.rows.push_back({absl::StrFormat("%d  %s", number, entry.title), format_size(entry.peak_bytes),
                          saving_of(entry, advice.before_bytes), entry.cost});
    if (with_code && !entry.how.empty())
      code.emplace_back(
          Code{absl::StrSplit(absl::StrFormat("# %d\n%s", number, entry.how.substr(0, entry.how.size() - 1)), '\n')});
    ++number;
  }
  std::string& caption = table.captions.emplace_back(absl::StrFormat(
      "From %s%s%s%s.", format_size(advice.before_bytes), summary.spaces.size() > 1 ? " in " + advice.space : "",
      merged.ranks.size() > 1 ? absl::StrFormat(" on rank %d", advice.rank) : "",
      merged.focus && !merged.prediction ? ", in the steps that ended" : ""));
  if (advice.entries.size() > 1) caption += " Each row is with those above it.";
  if (!with_code) {
    caption += merged.ranks.size() > 1 ? " layermem advise weighs all ranks, and prints the code."
                                       : " layermem advise prints the code.";
  }
  code.emplace(code.begin(), std::move(table));
  return code;
}

}  // namespace layermem::render
