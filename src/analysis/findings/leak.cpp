#include "analysis/blocks.hpp"
#include "analysis/merged.hpp"
#include "model/alarms.hpp"
#include "model/limits.hpp"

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

Finding finding_of(const Standing& standing, const Leak& leak, const std::optional<model::Outlook>& outlook) {
  const bool is_fastest = &leak == &standing.leaks.front();  // the outlook holds for them all, and is told once
  Finding finding{"leak",     standing.rank, standing.space,
                  leak.layer, leak.bytes,    model::describe_leak(leak, is_fastest ? outlook : std::nullopt),
                  leak};
  if (outlook) finding.steps_left = outlook->steps;
  return finding;
}

void add_blocks(Finding& finding, const Leak& leak) {
  finding.leak = leak;
  const BlockFigures* largest = largest_with_site(leak.blocks);
  if (largest == nullptr) return;
  finding.site = largest->made.site;
  finding.own_site = largest->made.own_site;
  const std::size_t entries = leak.blocks ? leak.blocks->sites.size() : 0;
  absl::StrAppendFormat(&finding.message, " The %sblocks were made %s.", entries == 1 ? "" : "largest of the ",
                        describe(largest->made));
}

}  // namespace

/// One for each layer and role, on the rank where it grows fastest; the fastest first.
std::vector<Finding> find_leaks(const Merged& merged) {
  std::map<std::string_view, std::vector<const Standing*>> by_node;
  for (const Standing& standing : merged.standings) {
    if (!standing.leaks.empty()) by_node[standing.host].push_back(&standing);
  }
  struct Across {
    Finding fastest;
    Bytes bytes_per_step = 0;
    std::size_t ranks = 0;
  };
  std::map<decltype(RankLeak().account()), Across> accounts;
  for (const Standing& standing : merged.standings) {
    if (standing.leaks.empty()) continue;
    const std::optional<model::Outlook> outlook = outlook_of(standing, by_node[standing.host]);
    for (const Leak& leak : standing.leaks) {
      Across& across = accounts[RankLeak{standing.rank, standing.space, leak}.account()];
      if (across.ranks++ != 0 && leak.bytes_per_step <= across.bytes_per_step) continue;
      across.fastest = finding_of(standing, leak, outlook);
      across.bytes_per_step = leak.bytes_per_step;
    }
  }

  std::vector<Finding> found;
  for (auto& [account, across] : accounts) {
    Finding& finding = found.emplace_back(std::move(across.fastest));
    const auto whole = std::ranges::lower_bound(merged.leaks, account, {}, &RankLeak::account);
    if (whole != merged.leaks.end() && whole->account() == account) add_blocks(finding, whole->leak);
    if (merged.ranks.size() == 1) continue;
    absl::StrAppendFormat(&finding.message, " This is rank %d%s.", finding.rank,
                          across.ranks == 1 ? "" : absl::StrFormat(", the fastest of %d", across.ranks));
  }
  std::ranges::stable_sort(found, std::greater(), [](const Finding& f) { return f.leak ? f.leak->bytes_per_step : 0; });
  return found;
}

}  // namespace layermem::analysis
