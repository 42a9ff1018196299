#include "analysis/line_diff.hpp"

#include <algorithm>
#include <set>

namespace layermem::analysis {
namespace {

/// What a line made, by which it is known again after an edit.
struct Yield {
  std::set<std::string> operators, layers;
  Bytes bytes = 0;
};

using Lines = std::map<std::uint32_t, Yield>;
/// By file, and then by function.
using Source = std::map<std::string, std::map<std::string, Lines>>;
using Place = std::tuple<std::string, std::string, std::uint32_t>;  // a file, a function and a line

Place place_of(const std::optional<Site>& site) {
  return site ? Place{site->file, site->function, site->line} : Place{};
}

Source source_of(const BlockLists& lists) {
  Source source;
  for (const BlockFigures& entry : lists.sites) {
    for (const auto& [file, function, line] : std::set{place_of(entry.made.site), place_of(entry.made.own_site)}) {
      Yield& yield = source[file][function][line];
      yield.operators.insert(entry.made.operator_name);
      if (!entry.layer.empty() && !entry.layer.starts_with('(')) yield.layers.insert(entry.layer);
      yield.bytes += entry.bytes;
    }
  }
  return source;
}

/// How many whole parts two paths share at their ends.
std::ptrdiff_t shared_parts(const std::string& a, const std::string& b) {
  const std::string first = "/" + a, second = "/" + b;
  return std::count(first.rbegin(), std::mismatch(first.rbegin(), first.rend(), second.rbegin(), second.rend()).first,
                    '/');
}

/// Each earlier file's later path. The paths that end most alike are paired first.
std::map<std::string, std::string> paired_files(const Source& before, const Source& after) {
  std::vector<std::tuple<bool, std::ptrdiff_t, std::string_view, std::string_view>> candidates;
  for (const auto& [was, its] : before) {
    for (const auto& [is, theirs] : after) {
      if (const auto parts = shared_parts(was, is); parts != 0) candidates.emplace_back(was != is, -parts, was, is);
    }
  }
  std::ranges::sort(candidates);
  std::map<std::string, std::string> pairs;
  std::set<std::string_view> taken;
  for (const auto& [differs, parts, was, is] : candidates) {
    if (!pairs.contains(std::string(was)) && taken.insert(is).second) pairs.emplace(was, is);
  }
  return pairs;
}

bool overlap(const std::set<std::string>& a, const std::set<std::string>& b) {
  return std::ranges::any_of(a, [&](const std::string& each) { return b.contains(each); });
}

/// 0 for two lines that cannot be the same. `shifts` are the distances by which unchanged lines may have moved.
int likeness(const Lines::value_type& was, const Lines::value_type& is, const std::set<std::uint32_t>& shifts) {
  const Yield &before = was.second, &after = is.second;
  const bool stayed = was.first == is.first, same_layer = overlap(before.layers, after.layers);
  if (!overlap(before.operators, after.operators)) return stayed ? 1 : 0;
  const bool has_evidence =
      stayed || same_layer || !before.operators.contains("") || shifts.contains(is.first - was.first);
  return has_evidence ? 8 + (before.bytes == after.bytes ? 4 : 0) + (same_layer ? 2 : 0) + (stayed ? 1 : 0) : 0;
}

/// Each earlier line's later number: the pairs that keep their order and are most alike, as in a diff of text.
std::map<std::uint32_t, std::uint32_t> paired_lines(const Lines& earlier, const Lines& later) {
  const std::vector<Lines::value_type> before(earlier.begin(), earlier.end()), after(later.begin(), later.end());
  std::set<std::uint32_t> shifts;
  for (const auto& [was, its] : before) {
    for (const auto& [is, theirs] : after) {
      if (its.bytes == theirs.bytes && its.operators == theirs.operators) shifts.insert(is - was);
    }
  }
  std::vector best(before.size() + 1, std::vector<int>(after.size() + 1));
  for (std::size_t i = 0; i < before.size(); ++i) {
    for (std::size_t j = 0; j < after.size(); ++j)
      best[i + 1][j + 1] =
          std::max({best[i][j + 1], best[i + 1][j], best[i][j] + likeness(before[i], after[j], shifts)});
  }
  std::map<std::uint32_t, std::uint32_t> pairs;
  for (std::size_t i = before.size(), j = after.size(); i > 0 && j > 0;) {
    if (best[i][j] == best[i - 1][j]) {
      --i;
    } else if (best[i][j] == best[i][j - 1]) {
      --j;
    } else {
      pairs[before[--i].first] = after[--j].first;
    }
  }
  return pairs;
}

/// Where the earlier run's lines are in the later one.
std::map<Place, Place> moves_between(const Source& before, const Source& after) {
  std::map<Place, Place> moves;
  for (const auto& [old_file, new_file] : paired_files(before, after)) {
    for (const auto& [function, lines] : before.at(old_file)) {
      const auto later = after.at(new_file).find(function);
      if (later == after.at(new_file).end()) continue;
      for (const auto& [was, is] : paired_lines(lines, later->second))
        moves[{old_file, function, was}] = {new_file, function, is};
    }
  }
  return moves;
}

std::set<std::string> nameless_libraries(const BlockLists& lists) {
  std::set<std::string> nameless, named;
  for (const BlockFigures& entry : lists.sites) {
    const std::optional<Site>& site = entry.made.site;
    if (site && site->address != 0) (site->function.empty() ? nameless : named).insert(site->file);
  }
  std::erase_if(nameless, [&](const std::string& file) { return named.contains(file); });
  return nameless;
}

/// Returns the libraries that had some.
std::set<std::string> drop_functions(BlockLists& lists, const std::set<std::string>& libraries) {
  std::set<std::string> changed;
  for (BlockFigures& entry : lists.sites) {
    std::optional<Site>& site = entry.made.site;
    const auto is_it = [&](const std::string& file) { return shared_parts(file, site->file) != 0; };
    if (!site || site->address == 0 || site->function.empty() || std::ranges::none_of(libraries, is_it)) continue;
    site->function.clear();
    changed.insert(site->file);
  }
  return changed;
}

}  // namespace

std::vector<LineDiff> line_diffs(BlockLists before, BlockLists after, std::set<std::string>& whole_libraries) {
  const std::set<std::string> nameless_before = nameless_libraries(before);
  whole_libraries.merge(drop_functions(before, nameless_libraries(after)));
  whole_libraries.merge(drop_functions(after, nameless_before));
  const auto has_site = [](const BlockFigures& entry) { return entry.made.site.has_value(); };
  if (std::ranges::none_of(before.sites, has_site) && std::ranges::none_of(after.sites, has_site)) return {};
  struct Sum {
    LineDiff line;
    std::map<std::string, Bytes> by_operator;
  };
  std::map<std::tuple<bool, Place, Place>, Sum> sums;  // first, whether the line is gone
  const std::map<Place, Place> moves = moves_between(source_of(before), source_of(after));
  for (const BlockFigures& entry : before.sites) {
    const Place site = place_of(entry.made.site), own = place_of(entry.made.own_site);
    const bool is_gone = entry.made.site && (!moves.contains(site) || !moves.contains(own));
    Sum& sum = sums[is_gone || !entry.made.site ? std::tuple(is_gone, site, own)
                                                : std::tuple(false, moves.at(site), moves.at(own))];
    sum.line.made.before = {entry.made.site, entry.made.own_site};
    sum.line.bytes.before += entry.bytes;
    sum.by_operator[entry.made.operator_name] -= entry.bytes;
  }
  for (const BlockFigures& entry : after.sites) {
    Sum& sum = sums[{false, place_of(entry.made.site), place_of(entry.made.own_site)}];
    sum.line.made.after = {entry.made.site, entry.made.own_site};
    sum.line.bytes.after += entry.bytes;
    sum.by_operator[entry.made.operator_name] += entry.bytes;
  }

  std::vector<LineDiff> lines;
  for (auto& [place, sum] : sums) {
    if (sum.line.change() == 0) continue;
    const std::map<std::string, Bytes>& changes = sum.by_operator;
    for (const auto& [name, change] : changes) {
      if (change != 0 && !name.empty()) sum.line.operators.push_back(name);
    }
    std::ranges::stable_sort(sum.line.operators, std::greater(),
                             [&](const auto& name) { return std::abs(changes.at(name)); });
    lines.push_back(std::move(sum.line));
  }
  std::ranges::stable_sort(lines, std::greater(), [](const LineDiff& line) { return std::abs(line.change()); });
  return lines;
}

}  // namespace layermem::analysis
