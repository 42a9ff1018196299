#include "analysis/symbols.hpp"

#include "analysis/elf_symbols.hpp"

#include <algorithm>
#include <mutex>
#include <ranges>

namespace layermem::analysis {
namespace {

/// By a library's path and build id.
using NamesByLibrary = std::map<std::pair<std::string, std::string>, FunctionNames>;

void look_up(const std::string& path, const std::string& build_id, FunctionNames& names) {
  if (build_id.size() < 2) return;
  read_function_names(path, build_id, names);
  if (std::ranges::count(names | std::views::values, "") == 0) return;
  const std::string debug_file = build_id.substr(0, 2) + "/" + build_id.substr(2) + ".debug";
  read_function_names("/usr/lib/debug/.build-id/" + debug_file, build_id, names);
}

void name_from(NamesByLibrary& known, std::span<Provenance* const> sites) {
  std::vector<std::pair<Site*, const FunctionNames*>> nameless;
  NamesByLibrary wanted;
  for (Provenance* made : sites) {
    if (!made->site || made->site->address == 0 || !made->site->function.empty()) continue;
    Site& site = *made->site;
    const auto& [library, names] = *known.try_emplace({site.file, site.build_id}).first;
    if (!names.contains(site.address)) wanted[library][site.address];
    nameless.emplace_back(&site, &names);
  }
  for (auto& [library, names] : wanted) {
    look_up(library.first, library.second, names);
    known[library].merge(names);
  }
  for (const auto& [site, names] : nameless) site->function = names->at(site->address);
}

void add_entry(BlockFigures& into, const BlockFigures& from) {
  if (into.layer != from.layer) into.layer.clear();
  into.bytes += from.bytes;
  into.count += from.count;
  into.first_step = std::min(into.first_step, from.first_step);
  if (into.dtype != from.dtype || into.shape != from.shape || from.shapes_differ) {
    into.shapes_differ = true;
    into.dtype.clear();
    into.shape.clear();
  }
}

/// The joined entry keeps the address of its largest part.
void join_alike(std::vector<BlockFigures>& entries, bool by_layer_and_size) {
  std::map<std::tuple<std::string, std::string, Role, std::string, std::uint64_t>, BlockFigures*> first_of;
  std::vector<BlockFigures> joined;
  joined.reserve(entries.size());
  for (BlockFigures& entry : entries) {
    if (entry.made.site && entry.made.site->address != 0 && entry.role && entry.count != 0) {
      const Site& site = *entry.made.site;
      BlockFigures*& first = first_of[{site.file, site.function, *entry.role, by_layer_and_size ? entry.layer : "",
                                       by_layer_and_size ? entry.bytes / entry.count : 0}];
      if (first != nullptr) {
        add_entry(*first, entry);
        continue;
      }
      first = joined.data() + joined.size();
    }
    joined.push_back(std::move(entry));
  }
  if (joined.size() != entries.size()) {
    std::ranges::stable_sort(joined, std::greater(),
                             [](const BlockFigures& entry) { return std::pair(entry.role.has_value(), entry.bytes); });
  }
  entries = std::move(joined);
}

}  // namespace

void name_functions(std::span<Provenance* const> sites) {
  static std::mutex mutex;
  static NamesByLibrary& cache = *new NamesByLibrary;
  // It does not wait, because the holder may be a thread that a fork has left behind.
  const std::unique_lock lock(mutex, std::try_to_lock);
  NamesByLibrary uncached;
  name_from(lock ? cache : uncached, sites);
}

void name_functions(Provenance& made) { name_functions(std::array{&made}); }

void name_functions(RankFigures& rank) {
  std::vector<BlockLists*> lists;
  std::vector<Provenance*> sites;
  const auto add = [&](std::optional<BlockLists>& each) {
    if (!each) return;
    lists.push_back(&*each);
    for (BlockFigures& entry : each->blocks) sites.push_back(&entry.made);
    for (BlockFigures& entry : each->sites) sites.push_back(&entry.made);
  };
  for (SpaceFigures& space : rank.spaces) {
    add(space.blocks_at_peak);
    add(space.blocks_live);
    for (Leak& leak : space.leaks) add(leak.blocks);
  }
  for (Failure& failure : rank.failures) {
    add(failure.blocks);
    sites.push_back(&failure.made);
  }
  name_functions(sites);
  for (BlockLists* each : lists) {
    join_alike(each->blocks, true);
    join_alike(each->sites, false);
  }
}

}  // namespace layermem::analysis
