// One row for each rank, space and layer, in bytes. With `full`, the lists of blocks follow each rank's layers.
#include "analysis/blocks.hpp"
#include "render/formats.hpp"
#include "support/text.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <span>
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

std::string site_field(const std::optional<Site>& site) {
  if (!site) return "";
  return field(site->line != 0 ? absl::StrCat(site->file, ":", site->line)
                               : absl::StrCat(site->function, site->function.empty() ? "" : " in ", site->file));
}

/// For each layer, the site of its largest entry.
std::map<std::string_view, std::string> sites_by_layer(const std::optional<BlockLists>& lists) {
  std::map<std::string_view, std::string> sites;
  if (!lists) return sites;
  for (const BlockFigures& entry : lists->blocks) {
    if (entry.made.site) sites.try_emplace(entry.layer, site_field(entry.made.site));
  }
  return sites;
}

constexpr std::array figures{"at_peak", "max", "live"};
/// Later roles have their columns at the end, so that those of release 0.1 keep their places.
constexpr std::span first_roles = std::span(roles).first(9), later_roles = std::span(roles).subspan(9);

constexpr std::string_view block_headings = ",list,role,bytes,count,shape,dtype,operator,site,own_site";

/// The columns of a layer's figures stay empty, so that their sums hold.
void add_block_rows(std::string& text, const RankFigures& rank) {
  const auto add = [&](const std::string& space, const char* list, const BlockFigures& entry) {
    constexpr std::size_t of_a_layer = 3 * (1 + roles.size()) + 3;
    absl::StrAppend(&text, rank.rank, ",", space, ",", field(entry.layer), std::string(of_a_layer, ','), ",", list, ",",
                    entry.role ? name_of(*entry.role) : "", ",", entry.bytes, ",", entry.count, ",",
                    absl::StrJoin(entry.shape, "x"), ",", field(entry.dtype), ",", field(entry.made.operator_name), ",",
                    site_field(entry.made.site), ",", site_field(entry.made.own_site), "\n");
  };
  for (const analysis::ListOfRank& list : analysis::lists_of(rank)) {
    for (const BlockFigures& entry : list.lists->blocks) add(list.space->name, list.key, entry);
  }
  for (const Failure& failure : rank.failures)
    add(failure.space, "request",
        {.layer = failure.at.layer, .bytes = failure.bytes, .count = 1, .made = failure.made});
}

}  // namespace

void write_csv(const Summary& summary, const Output& out) {
  const analysis::Merged& merged = summary.merged;
  std::string text = "rank,space,layer,type";
  for (const char* figure : figures) {
    absl::StrAppend(&text, ",", figure, "_bytes");
    for (const Role role : first_roles) absl::StrAppend(&text, ",", figure, "_", name_of(role));
  }
  const bool has_blocks = merged.options.full && !merged.prediction;
  text += merged.prediction ? ",predicted" : ",at_peak_site,live_site";
  // In a plan of release 0.1, `predicted` is the last column.
  const auto has_cache = [](const auto& space) {
    return std::ranges::any_of(space.second.layers,
                               [](const auto& layer) { return layer.second.figures.max[Role::kv_cache] != 0; });
  };
  const auto last_roles =
      later_roles.first(merged.prediction && std::ranges::none_of(merged.spaces, has_cache) ? 0 : later_roles.size());
  for (const Role role : last_roles) {
    for (const char* figure : figures) absl::StrAppend(&text, ",", figure, "_", name_of(role));
  }
  text += std::string(has_blocks ? block_headings : "") + "\n";
  const std::string line_end = std::string(has_blocks ? std::ranges::count(block_headings, ',') : 0, ',') + "\n";

  const auto add = [&](Bytes all, const ByRole& bytes) {
    absl::StrAppend(&text, ",", all);
    for (const Role role : first_roles) absl::StrAppend(&text, ",", bytes[role]);
  };
  for_each_rank(merged, [&](const analysis::WholeRank& whole) {
    const RankFigures& rank = whole.figures;
    for (const SpaceFigures& space : rank.spaces) {
      auto at_peak = sites_by_layer(space.blocks_at_peak), live = sites_by_layer(space.blocks_live);
      for (const LayerFigures& layer : space.layers) {
        absl::StrAppend(&text, rank.rank, ",", space.name, ",", field(layer.name), ",", field(layer.type));
        add(total(layer.at_peak), layer.at_peak);
        add(layer.max_bytes, layer.max);
        add(total(layer.live), layer.live);
        text += merged.prediction ? ",true" : "," + at_peak[layer.name] + "," + live[layer.name];
        for (const Role role : last_roles)
          absl::StrAppend(&text, ",", layer.at_peak[role], ",", layer.max[role], ",", layer.live[role]);
        text += line_end;
      }
    }
    if (has_blocks) add_block_rows(text, rank);
    out(std::exchange(text, {}));
  });
}

}  // namespace layermem::render
