#include "analysis/blocks.hpp"
#include "analysis/merged.hpp"
#include "model/alarms.hpp"
#include "model/layer_names.hpp"
#include "model/limits.hpp"
#include "model/space.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

/// All leaks of a rank use up its limits, and those of the node's other ranks use up the limits that they share.
std::optional<model::Outlook> outlook_of(const Standing& standing,
                                         const std::vector<const Standing*>& leaking_on_node) {
  return model::outlook_of(standing.limits, [&](const Limit& limit) {
    Bytes rate = 0;
    for (const Standing* other : leaking_on_node) {
      const auto same = [&](const Limit& theirs) { return is_shared(limit) && is_same(limit, theirs); };
      if (other == &standing || std::ranges::any_of(other->limits, same)) rate += model::bytes_per_step(other->leaks);
    }
    return rate;
  });
}

/// For growth that no source has seen.
const char* how_to_see(const SpaceFigures& space) {
  const auto has = [&](const char* source) { return std::ranges::count(space.sources, source) != 0; };
  if (!model::is_host(space.name))
    return has("cupti") ? "" : " Record again with --cupti to see which library takes it.";
  if (!has("malloc")) return " Record again with --malloc to see which library takes it.";
  return space.min_block_bytes > 1 ? " Record again with --min-block 0 to see the small blocks too." : "";
}

Finding finding_of(const Merged& merged, const RankLeak& found, const std::optional<model::Outlook>& outlook,
                   bool tells_outlook) {
  const Leak& leak = found.leak;
  const Clue* clue = found.clue ? &*found.clue : nullptr;
  const bool is_cache = clue != nullptr && clue->cause == "library_cache";
  const char* kind = leak.layer == workers_layer         ? "workers"
                     : leak.layer == shared_memory_layer ? "shared_memory"
                     : is_cache                          ? "library_cache"
                                                         : "leak";
  Finding finding{kind,        found.rank,
                  found.space, leak.layer,
                  leak.bytes,  model::describe_leak({leak, found.layers, clue}, tells_outlook ? outlook : std::nullopt),
                  leak};
  if (outlook) finding.steps_left = outlook->steps;
  if (clue != nullptr && !is_cache) finding.cause = clue->cause, finding.kept_by = clue->name;
  if (leak.layer == workers_layer) {
    finding.message +=
        " If they are forked, each copies each page on which it reads a Python object. Keep the dataset's lists in "
        "NumPy arrays or tensors, or use fewer workers.";
  }
  if (const auto space = merged.spaces.find(found.space);
      leak.layer.empty() && clue == nullptr && space != merged.spaces.end())
    finding.message += how_to_see(space->second.worst);

  const BlockFigures* largest = largest_with_site(leak.blocks);
  const Provenance made = largest != nullptr ? largest->made : clue != nullptr ? clue->made : Provenance{};
  finding.site = made.site;
  finding.own_site = made.own_site;
  const bool are_alike = !leak.blocks || leak.blocks->sites.size() == 1;
  if (made.site)
    absl::StrAppendFormat(&finding.message, " The %sblocks were made %s.", are_alike ? "" : "largest of the ",
                          describe(made));
  return finding;
}

}  // namespace

/// One for each leak, on the rank where it grows fastest; the fastest first.
std::vector<Finding> find_leaks(const Merged& merged) {
  std::map<std::string_view, std::vector<const Standing*>> by_node;
  struct Across {
    const Standing* standing = nullptr;
    const Leak* fastest = nullptr;
    std::size_t ranks = 0;
  };
  std::map<decltype(RankLeak().account()), Across> accounts;
  for (const Standing& standing : merged.standings) {
    if (!standing.leaks.empty()) by_node[standing.host].push_back(&standing);
    for (const Leak& leak : standing.leaks) {
      Across& across = accounts[RankLeak{standing.rank, standing.space, leak}.account()];
      if (across.ranks++ == 0 || leak.bytes_per_step > across.fastest->bytes_per_step)
        across = {&standing, &leak, across.ranks};
    }
  }

  std::vector<Finding> found;
  std::map<const Standing*, std::optional<model::Outlook>> outlooks;
  for (const auto& [account, across] : accounts) {
    const auto& [standing, fastest, ranks] = across;
    if (!outlooks.contains(standing)) outlooks[standing] = outlook_of(*standing, by_node[standing->host]);
    const auto whole = std::ranges::lower_bound(merged.leaks, account, {}, &RankLeak::account);
    const bool is_known = whole != merged.leaks.end() && whole->account() == account;
    // The outlook holds for all of a rank's leaks, and is told once.
    Finding& finding = found.emplace_back(
        finding_of(merged, is_known ? *whole : RankLeak{standing->rank, standing->space, *fastest},
                   fastest->last_step == 0 ? outlooks[standing] : std::nullopt, fastest == &standing->leaks.front()));
    if (merged.ranks.size() == 1) continue;
    absl::StrAppendFormat(&finding.message, " This is rank %d%s.", finding.rank,
                          ranks == 1 ? "" : absl::StrFormat(", the fastest of %d", ranks));
  }
  std::ranges::stable_sort(found, std::greater(), [](const Finding& f) { return f.leak ? f.leak->bytes_per_step : 0; });
  return found;
}

}  // namespace layermem::analysis
