#include "analysis/findings.hpp"
#include "model/limits.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

Bytes rate_of(const Standing& standing) {
  Bytes rate = 0;
  for (const Leak& leak : standing.leaks) rate += leak.bytes_per_step;
  return rate;
}

struct Outlook {
  std::uint64_t steps = 0;
  Limit limit;
};

/// All leaks of a rank use up its limits, and those of the node's other ranks use up the limits that they share.
std::optional<Outlook> outlook_of(const Standing& standing, const std::vector<const Standing*>& leaking_on_node) {
  std::optional<Outlook> soonest;
  for (const Limit& limit : standing.limits) {
    Bytes rate = 0;
    for (const Standing* other : leaking_on_node) {
      const auto same = [&](const Limit& theirs) { return is_shared(limit) && is_same(limit, theirs); };
      if (other == &standing || std::ranges::any_of(other->limits, same)) rate += rate_of(*other);
    }
    const auto spare = limit.spare_bytes;
    if (!spare || rate <= 0) continue;
    const auto steps = static_cast<std::uint64_t>(*spare / rate);
    if (!soonest || steps < soonest->steps) soonest = {steps, limit};
  }
  return soonest;
}

Finding finding_of(const Standing& standing, const Leak& leak, const std::optional<Outlook>& outlook) {
  const std::string what = leak.role ? absl::StrFormat("%s (%s)", leak.layer, name_of(*leak.role))
                                     : "Untracked memory, outside the allocators that are followed,";
  Finding finding{"leak",
                  standing.rank,
                  standing.space,
                  leak.layer,
                  leak.bytes,
                  absl::StrFormat("%s has grown by %s a step since step %d, %s in all.", what,
                                  format_size(leak.bytes_per_step), leak.first_step, format_size(leak.bytes)),
                  leak};
  if (outlook) finding.steps_left = outlook->steps;
  if (outlook && &leak == &standing.leaks.front()) {  // it holds for them all
    absl::StrAppendFormat(&finding.message, " %s left until %s.",
                          outlook->steps == 0 ? "No step is" : "About " + counted(outlook->steps, "step"),
                          describe(outlook->limit));
  }
  return finding;
}

}  // namespace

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
  std::map<std::tuple<std::string_view, std::string_view, std::optional<Role>>, Across> accounts;
  for (const Standing& standing : merged.standings) {
    if (standing.leaks.empty()) continue;
    const std::optional<Outlook> outlook = outlook_of(standing, by_node[standing.host]);
    const std::string_view kind_of_space = std::string_view(standing.space).substr(0, standing.space.find(':'));
    for (const Leak& leak : standing.leaks) {
      Across& across = accounts[{kind_of_space, leak.layer, leak.role}];
      if (across.ranks++ != 0 && leak.bytes_per_step <= across.bytes_per_step) continue;
      across.fastest = finding_of(standing, leak, outlook);
      across.bytes_per_step = leak.bytes_per_step;
    }
  }

  std::vector<Finding> found;
  for (auto& [account, across] : accounts) {
    Finding& finding = found.emplace_back(std::move(across.fastest));
    if (merged.ranks.size() == 1) continue;
    absl::StrAppendFormat(&finding.message, " This is rank %d%s.", finding.rank,
                          across.ranks == 1 ? "" : absl::StrFormat(", the fastest of %d", across.ranks));
  }
  std::ranges::stable_sort(found, std::greater(), [](const Finding& f) { return f.leak ? f.leak->bytes_per_step : 0; });
  return found;
}

}  // namespace layermem::analysis
