#include "analysis/summary.hpp"

#include "model/limits.hpp"
#include "model/space.hpp"

#include <algorithm>

namespace layermem::analysis {
namespace {

void add(std::optional<Bytes>& sum, const std::optional<Bytes>& bytes) {
  sum = sum && bytes ? std::optional(*sum + *bytes) : std::nullopt;
}

Node node_of(const std::vector<const Standing*>& ranks) {
  Node node{.host = ranks.front()->host};
  std::vector<Limit> shared;
  std::ranges::copy_if(ranks.front()->limits, std::back_inserter(shared), is_shared);
  for (const Standing* rank : ranks) {
    node.ranks.push_back(rank->rank);
    node.peak_bytes += rank->peak_bytes;
    node.live_bytes += rank->live_bytes;
    add(node.most_charged_bytes, rank->most_charged_bytes);
    add(node.last_charged_bytes, rank->last_charged_bytes);
    for (auto limit = shared.begin(); limit != shared.end();) {
      const auto own = std::ranges::find_if(rank->limits, [&](const Limit& other) { return is_same(*limit, other); });
      if (own != rank->limits.end()) limit->most_used_bytes = std::max(limit->most_used_bytes, own->most_used_bytes);
      limit = own == rank->limits.end() ? shared.erase(limit) : limit + 1;
    }
  }
  if (!shared.empty()) node.limit = std::ranges::min(shared, {}, &Limit::bytes);
  return node;
}

}  // namespace

std::vector<Node> nodes_of(const Merged& merged) {
  std::map<std::string_view, std::vector<const Standing*>> by_host;
  for (const Standing& standing : merged.standings) {
    if (model::is_host(standing.space) && !merged.prediction) by_host[standing.host].push_back(&standing);
  }
  std::vector<Node> nodes;
  nodes.reserve(by_host.size());
  for (const auto& [host, ranks] : by_host) nodes.push_back(node_of(ranks));
  std::ranges::sort(nodes, {}, [](const Node& node) { return node.ranks.front(); });
  return nodes;
}

}  // namespace layermem::analysis
