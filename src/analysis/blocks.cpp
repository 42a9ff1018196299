#include "analysis/blocks.hpp"

#include "analysis/layers.hpp"
#include "model/layer_names.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

constexpr const char* various = "various";

/// The path from its last slash before `end`.
std::string path_from(const std::string& path, std::size_t end) {
  return path.substr(end == 0 ? 0 : path.rfind('/', end - 1) + 1);
}

std::string shortest_path(const std::string& path) {
  const std::string name = path_from(path, path.size());
  return name.starts_with("__") && name != path ? path_from(path, path.size() - name.size() - 1) : name;
}

/// Without its parameters and template arguments.
std::string shortest_function(const std::string& function) {
  const std::size_t end = std::min(function.find("operator"), function.size());  // its name may be a bracket
  std::string name;
  int depth = 0;
  for (const char c : absl::StrReplaceAll(function.substr(0, end), {{"(anonymous namespace)::", ""}})) {
    if (c == '<' || c == '(') ++depth;
    if (depth == 0) name += c;
    if (c == '>' || c == ')') --depth;
  }
  if (name.ends_with(" const")) name.resize(name.rfind(' '));
  return name.empty() || depth != 0 ? function : name + function.substr(end);
}

/// Calls that differ only in their addresses are one place to a reader.
auto key_of(const std::optional<Site>& site) {
  return site ? std::tuple(site->file, site->line, site->function)
              : std::tuple<std::string, std::uint32_t, std::string>();
}

auto key_of(const BlockFigures& blocks) {
  return std::tuple(blocks.role, key_of(blocks.made.site), key_of(blocks.made.own_site), blocks.made.operator_name);
}

void absorb(BlockFigures& sum, const BlockFigures& more) {
  sum.bytes += more.bytes;
  sum.count += more.count;
  sum.first_step = std::min(sum.first_step, more.first_step);
  if (sum.layer != more.layer) sum.layer.clear();
  sum.shapes_differ |= more.shapes_differ;
  if (std::tie(sum.dtype, sum.shape) == std::tie(more.dtype, more.shape)) return;
  sum.shapes_differ = true;
  sum.dtype.clear();
  sum.shape.clear();
}

/// Joins the entries that have one key. The largest come first, and the rest stays last.
std::vector<BlockFigures> joined_by(std::vector<BlockFigures> entries, const auto& key) {
  std::vector<BlockFigures> joined;
  for (std::vector<BlockFigures>& same : grouped(std::move(entries), key)) {
    for (const BlockFigures& more : std::span(same).subspan(1)) absorb(same.front(), more);
    joined.push_back(std::move(same.front()));
  }
  std::ranges::stable_sort(joined, std::greater(),
                           [](const BlockFigures& each) { return std::pair(each.role.has_value(), each.bytes); });
  return joined;
}

auto key_by_site(const BlockFigures& blocks) { return std::pair(key_of(blocks), blocks.made.site ? "" : blocks.layer); }

/// The family that all of an entry's blocks belong to, if the list by layer shows that there is one.
std::string family_of(const BlockFigures& entry, const BlockLists& lists, const Families& families) {
  std::set<std::string> names;
  Bytes found = 0;
  for (const BlockFigures& part : lists.blocks) {
    if (key_of(part) != key_of(entry)) continue;
    names.insert(families.of(part.layer));
    found += part.bytes;
  }
  return found == entry.bytes && names.size() == 1 ? *names.begin() : "";
}

std::string words_for_shape(const BlockFigures& blocks) {
  std::string dtype = blocks.dtype;
  for (const auto& [word, letters] : {std::pair("float", "f"), {"bfloat", "bf"}, {"int", "i"}, {"uint", "u"}}) {
    const std::size_t digits = dtype.find_first_of("0123456789");
    if (digits != std::string::npos && dtype.substr(0, digits) == word) dtype.replace(0, digits, letters);
  }
  return (blocks.shape.empty() ? "scalar" : absl::StrJoin(blocks.shape, "x")) + " " + dtype;
}

/// With a family for the layer of an entry that is of several of its members.
std::vector<BlockFigures> folded_entries(const BlockLists& lists, const Families& families) {
  const auto key = [&](const BlockFigures& each) {
    return std::pair(key_of(each), each.made.site ? "" : families.of(each.layer));
  };
  std::vector<BlockFigures> entries;
  for (std::vector<BlockFigures>& same : grouped(lists.sites, key)) {
    const std::string family = key(same.front()).second;
    for (const BlockFigures& more : std::span(same).subspan(1)) absorb(same.front(), more);
    BlockFigures& entry = entries.emplace_back(std::move(same.front()));
    if (entry.layer.empty()) entry.layer = entry.made.site ? family_of(entry, lists, families) : family;
  }
  return joined_by(std::move(entries), key_by_site);
}

}  // namespace

void SiteNames::add(const Provenance& made) {
  for (const std::optional<Site>& site : {made.site, made.own_site}) {
    if (!site) continue;
    files_[shortest_path(site->file)].insert(site->file);
    if (site->line == 0) functions_[shortest_function(site->function)].insert(site->function);
  }
}

std::string SiteNames::of(const Site& site) const {
  std::string file = shortest_path(site.file);
  if (const auto namesakes = files_.find(file); namesakes != files_.end()) {
    const auto is_confused = [&](const std::string& other) {
      return other != site.file && (other == file || other.ends_with("/" + file));
    };
    while (file != site.file && std::ranges::any_of(namesakes->second, is_confused))
      file = path_from(site.file, site.file.size() - file.size() - 1);
  }
  if (site.line != 0) return absl::StrCat(file.empty() ? site.function : file, ":", site.line);
  const auto namesakes = functions_.find(shortest_function(site.function));
  const std::string& function =
      namesakes != functions_.end() && namesakes->second.size() == 1 ? namesakes->first : site.function;
  return absl::StrCat(function, function.empty() || file.empty() ? "" : " in ", file);
}

std::string SiteNames::of(const Provenance& made) const {
  const std::string site = made.site ? of(*made.site) : "", own = made.own_site ? of(*made.own_site) : "";
  return own.empty() || own == site ? site : site.empty() ? own : site + ", from " + own;
}

std::string short_operator(const std::string& name) {
  for (const std::string_view prefix : {"aten::", "torch::autograd::"}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

std::string shape_of(const BlockFigures& entry, std::span<const BlockFigures> parts) {
  if (!entry.dtype.empty()) return words_for_shape(entry);
  if (!entry.shapes_differ) return "";
  std::map<std::string, Bytes> sums;
  for (const BlockFigures& part : parts) {
    if (part.dtype.empty() || !entry.made.site || key_of(part) != key_of(entry)) continue;
    const std::string shape = words_for_shape(part);
    sums[shape] += part.bytes;
    if (sums[shape] > entry.bytes / 4 * 3) return shape + ", …";
  }
  return various;
}

std::string describe(const Provenance& made) {
  SiteNames names;
  names.add(made);
  std::vector<std::string> parts;
  if (!made.operator_name.empty()) parts.push_back("by " + short_operator(made.operator_name));
  if (const std::string at = names.of(made); !at.empty()) parts.push_back("at " + at);
  return absl::StrJoin(parts, " ");
}

void roll_up(std::optional<BlockLists>& lists, int depth) {
  if (!lists || depth == 0) return;
  for (auto* entries : {&lists->blocks, &lists->sites}) {
    for (BlockFigures& entry : *entries) entry.layer = ancestor_at(entry.layer, depth);
  }
  lists->blocks = joined_by(std::move(lists->blocks), [](const BlockFigures& each) {
    return std::tuple(key_of(each), each.layer,
                      each.bytes / static_cast<Bytes>(std::max<std::uint64_t>(each.count, 1)));
  });
  lists->sites = joined_by(std::move(lists->sites), key_by_site);
}

const BlockFigures* largest_with_site(const std::optional<BlockLists>& lists) {
  if (!lists) return nullptr;
  const auto found =
      std::ranges::find_if(lists->sites, [](const BlockFigures& each) { return each.made.site.has_value(); });
  return found == lists->sites.end() ? nullptr : &*found;
}

std::vector<BlockRow> largest_blocks(const BlockLists& lists, const Families& families, const ReportOptions& options) {
  constexpr std::size_t always_shown = 5;  // after these, only entries with a hundredth of the bytes
  const std::vector<BlockFigures> entries = folded_entries(lists, families);
  Bytes all = 0;
  for (const BlockFigures& entry : entries) all += entry.bytes;
  std::size_t shown = 0;
  while (shown < shown_rows(entries.size(), options) && entries[shown].role &&
         (options.top == 0 || shown < always_shown || entries[shown].bytes >= all / 100)) {
    ++shown;
  }
  SiteNames names;
  for (const BlockFigures& entry : entries) names.add(entry.made);
  std::vector<BlockRow> rows;
  for (const BlockFigures& entry : std::span(entries).first(shown)) {
    rows.push_back({entry.bytes, entry.count, entry.role, shape_of(entry, lists.blocks),
                    short_operator(entry.made.operator_name), entry.layer, names.of(entry.made)});
  }
  if (std::ranges::all_of(rows, [](const BlockRow& row) { return row.shape.empty() || row.shape == various; })) {
    for (BlockRow& row : rows) row.shape.clear();
  }
  if (shown < entries.size()) rows.emplace_back();
  for (const BlockFigures& entry : std::span(entries).subspan(shown)) {
    rows.back().bytes += entry.bytes;
    rows.back().count += entry.count;
  }
  return rows;
}

std::vector<ListOfRank> lists_of(const RankFigures& rank) {
  std::vector<ListOfRank> all;
  for (const SpaceFigures& space : rank.spaces) {
    const auto add = [&](const char* key, const std::string& when, const std::optional<BlockLists>& lists) {
      if (lists && !lists->sites.empty()) all.push_back({key, "Largest " + when, &space, &*lists});
    };
    add("at_peak", "at the peak", space.blocks_at_peak);
    add("live",
        is_dead(rank.state)            ? "at death"
        : rank.state == State::running ? "now"
                                       : "at the end",
        space.blocks_live);
    for (const Failure& failure : rank.failures) {
      if (failure.space == space.name)
        add("failure", absl::StrCat("at the failure in step ", failure.at.step), failure.blocks);
    }
    for (const Leak& leak : space.leaks) add("leak", "in the leak of " + leak.layer, leak.blocks);
  }
  return all;
}

std::string describe(const BlockRow& row) {
  if (!row.role) return absl::StrCat(format_size(row.bytes), " in ", row.count, " more");
  std::string text = format_size(row.bytes) + " of " + with_count(name_of(*row.role), row.count);
  for (const auto& [word, part] :
       {std::pair("", row.shape), {"in ", row.layer}, {"by ", row.made_by}, {"at ", row.at}}) {
    if (!part.empty()) absl::StrAppend(&text, ", ", word, part);
  }
  return text;
}

std::string why_no_sites(const RankFigures& rank) {
  if (!rank.has_sites) return "an earlier version of layermem recorded it";
  return *rank.has_sites ? "" : "it was recorded with --no-sites";
}

}  // namespace layermem::analysis
