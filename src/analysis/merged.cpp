#include "analysis/merged.hpp"

#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "analysis/layers.hpp"
#include "analysis/one_offs.hpp"
#include "analysis/symbols.hpp"
#include "model/alarms.hpp"
#include "model/layer_names.hpp"
#include "model/space.hpp"
#include "model/statistics.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <set>

namespace layermem::analysis {
namespace {

template <class T>
void append(std::vector<T>& into, std::vector<T>& from) {
  into.insert(into.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
}

void merge(LayerAcross& into, LayerAcross& from) {
  if (std::pair(from.figures.max_bytes, into.rank) > std::pair(into.figures.max_bytes, from.rank)) {
    into.rank = from.rank;
    into.figures = std::move(from.figures);
  }
  append(into.max_bytes, from.max_bytes);
  append(into.ranks, from.ranks);
  into.place = std::min(into.place, from.place);
  merge_extents(into.shard_extents, from.shard_extents);
}

void merge(SpaceAcross& into, SpaceAcross& from);

template <class Value>
void merge(std::map<std::string, Value>& into, std::map<std::string, Value>& from) {
  into.merge(from);  // leaves the names that both have
  for (auto& [name, value] : from) merge(into.at(name), value);
}

void merge(SpaceAcross& into, SpaceAcross& from) {
  if (std::pair(from.worst.peak_bytes, into.worst_rank) > std::pair(into.worst.peak_bytes, from.worst_rank)) {
    into.worst_rank = from.worst_rank;
    into.worst = std::move(from.worst);
  }
  append(into.peaks, from.peaks);
  merge(into.layers, from.layers);
}

void drop_metrics_of_other_spaces(RankFigures& rank, const std::string& typed) {
  for (std::size_t place = rank.metrics.size(); place-- > 0;) {
    const MetricFigures& metric = rank.metrics[place];
    if (memory_metric(metric) && !is_picked(metric.device, typed)) erase_metric(place, rank.metrics, rank.windows);
  }
}

void shorten(RankFigures& rank) {
  constexpr std::size_t holders_in_a_note = 3;
  rank.spaces = std::vector<SpaceFigures>();
  rank.command = std::vector<std::string>();
  rank.children = std::vector<Child>();
  for (WindowFigures& window : rank.windows) window = {std::move(window.name), std::move(window.all)};
  for (Failure& failure : rank.failures) {
    while (failure.holders.size() > holders_in_a_note) {
      ++failure.other_holders;
      for (const Role role : roles) failure.held_by_others[role] += failure.holders.back().bytes[role];
      failure.holders.pop_back();
    }
    failure.holders.shrink_to_fit();
    failure.blocks.reset();
  }
}

void keep_fastest(std::vector<RankLeak>& leaks) {
  std::ranges::stable_sort(
      leaks, {}, [](const RankLeak& each) { return std::tuple(each.account(), -each.leak.bytes_per_step, each.rank); });
  leaks.erase(std::ranges::unique(leaks, {}, &RankLeak::account).begin(), leaks.end());
}

/// The largest of the parts' entries, and one for the rest.
std::vector<BlockFigures> entries_of(const model::WholeLeak& whole, std::vector<BlockFigures> BlockLists::* list) {
  constexpr std::size_t most = 200;
  std::vector<BlockFigures> entries;
  for (const Leak* part : whole.parts) {
    if (part->blocks) std::ranges::copy((*part->blocks).*list, std::back_inserter(entries));
  }
  std::ranges::stable_sort(entries, std::greater(),
                           [](const BlockFigures& each) { return std::pair(each.role.has_value(), each.bytes); });
  BlockFigures rest;
  for (; !entries.empty() && (entries.size() > most || !entries.back().role); entries.pop_back())
    rest.bytes += entries.back().bytes, rest.count += entries.back().count;
  if (rest.count != 0) entries.push_back(rest);
  return entries;
}

std::vector<RankLeak> whole_leaks_of(const RankFigures& rank, const SpaceFigures& space) {
  std::vector<Leak> all = space.leaks;
  std::ranges::copy(space.ended_leaks, std::back_inserter(all));
  std::vector<RankLeak> leaks;
  std::set<std::pair<std::string, std::optional<Role>>> accounts;
  for (const Leak& leak : all) accounts.emplace(leak.layer, leak.role);
  for (model::WholeLeak& whole : model::whole_leaks(all, rank.clues)) {
    Leak& sum = whole.sum;
    const auto is_its_own = [&](const Leak* part) { return part->layer == sum.layer && part->role == sum.role; };
    if (!accounts.emplace(sum.layer, sum.role).second && std::ranges::none_of(whole.parts, is_its_own))
      sum.layer = whole.parts.front()->layer, sum.role = whole.parts.front()->role;  // another leak has that name
    if (std::ranges::any_of(whole.parts, [](const Leak* part) { return part->blocks.has_value(); }))
      sum.blocks = {entries_of(whole, &BlockLists::blocks), entries_of(whole, &BlockLists::sites)};
    leaks.push_back(
        {rank.rank, space.name, sum, whole.layers, whole.clue == nullptr ? std::nullopt : std::optional(*whole.clue)});
  }
  return leaks;
}

Detail detail_of(const RankFigures& rank, std::vector<ledger::KeptStep> steps, const ReportOptions& options) {
  Detail detail{.rank = rank.rank, .steps = std::move(steps)};
  if (!detail.steps.empty() && !rank.spaces.empty()) {
    for (const LayerFigures& layer : rank.spaces.front().layers)
      detail.names_and_types.emplace_back(layer.name, layer.type);
  }
  if (!options.pictures) return detail;
  detail.metrics = rank.metrics;
  for (const SpaceFigures& space : rank.spaces) {
    const bool is_shown = is_picked(space.name, options.space);
    for (const LayerFigures& layer : space.layers) {
      if (&space == &rank.spaces.front())
        detail.layers.emplace_back(options.depth == 0 ? layer.name : ancestor_at(layer.name, options.depth));
      if (is_shown && layer.subtree_max_bytes != 0)
        detail.subtree_max_bytes[{space.name, layer.name}] = layer.subtree_max_bytes;
    }
  }
  if (rank.windows.size() > step_window) detail.series = rank.windows[step_window].series;
  return detail;
}

bool leads(const Merged& merged, int rank) {
  return (merged.focus && merged.focus->rank == rank) ||
         std::ranges::any_of(merged.spaces, [&](const auto& entry) { return entry.second.worst_rank == rank; });
}

Merged empty_with(const ReportOptions& options) {
  Order::parse(options.sort);
  if (options.depth < 0 || options.top < 0) throw Error("--depth and --top cannot be negative");
  Merged merged;
  merged.options = options;
  return merged;
}

}  // namespace

std::tuple<std::string, std::string, std::optional<Role>> RankLeak::account() const {
  return {std::string(model::Space::of(space).vendor), leak.layer, leak.role};
}

bool is_picked(const std::string& space, const std::string& typed) {
  const std::string wanted = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
  return wanted.empty() || model::Space::of(wanted).includes(model::Space::of(space));
}

Spread spread_of(std::vector<Bytes> values) {
  std::ranges::sort(values);
  const std::size_t count = values.size();
  const Bytes sum = std::accumulate(values.begin(), values.end(), Bytes{0});
  return {values.front(), std::midpoint(values[(count - 1) / 2], values[count / 2]), sum / std::ssize(values),
          values.back()};
}

std::vector<const LayerAcross*> SpaceAcross::in_model_order() const {
  std::vector<const LayerAcross*> ordered;
  ordered.reserve(layers.size());
  for (const auto& [name, layer] : layers) ordered.push_back(&layer);
  std::ranges::sort(ordered, {}, &LayerAcross::place);
  return ordered;
}

Merged merged_without(int rank, const ReportOptions& options) {
  Merged merged = empty_with(options);
  merged.missing_ranks.push_back(rank);
  return merged;
}

Merged merged_from(RankFigures rank, const ReportOptions& options, std::vector<ledger::KeptStep> steps) {
  Merged merged = empty_with(options);
  const Order order = Order::parse(options.sort);
  if (options.rank && *options.rank != rank.rank) return merged;

  drop_metrics_of_other_spaces(rank, options.space);
  if (options.pictures || !steps.empty()) merged.details.push_back(detail_of(rank, std::move(steps), options));
  std::erase_if(rank.spaces, [&](const SpaceFigures& space) { return !is_picked(space.name, options.space); });
  name_functions(rank);
  for (SpaceFigures& space : rank.spaces) {
    if (space.is_unwatched_device()) {
      std::erase_if(space.layers, [](const LayerFigures& layer) { return layer.tensors.empty(); });
      space.series.clear();
      space.marks.clear();
    }
    space.layers = listed_layers(std::move(space.layers), options.depth);
    roll_up(space.blocks_at_peak, options.depth);
    roll_up(space.blocks_live, options.depth);
    for (Leak& leak : space.leaks) roll_up(leak.blocks, options.depth);
    Standing& standing = merged.standings.emplace_back(Standing{rank.rank,
                                                                rank.host,
                                                                space.name,
                                                                space.peak_bytes,
                                                                space.live_bytes,
                                                                space.last_charged_bytes,
                                                                space.most_charged_bytes,
                                                                space.limits,
                                                                {}});
    if (standing.most_charged_bytes) *standing.most_charged_bytes += space.most_children_bytes.value_or(0);
    for (RankLeak& whole : whole_leaks_of(rank, space)) {
      standing.leaks.emplace_back(whole.leak).blocks.reset();
      merged.leaks.push_back(std::move(whole));
    }
    if (options.pictures) merged.standings.back().shards = first_shards(space);
    SpaceAcross& across = merged.spaces[space.name] = {rank.rank, space, {space.peak_bytes}, {}};
    for (int place = 0; const LayerFigures& layer : space.layers) {
      across.layers[layer.name] = {rank.rank,         layer,
                                   {layer.max_bytes}, {rank.rank, place++},
                                   extents_of(layer), options.pictures ? std::vector{rank.rank} : std::vector<int>()};
    }
    if (!options.sort.empty()) {
      std::ranges::stable_sort(space.layers, [&](const auto& a, const auto& b) { return order.before(a, b, true); });
    }
  }
  keep_fastest(merged.leaks);
  for (Failure& failure : rank.failures) {
    failure.holders = listed_holders(std::move(failure.holders), options.depth);
    roll_up(failure.blocks, options.depth);
    if (failure.blocks && is_picked(failure.space, options.space) && !is_failed_trial(failure, rank))
      merged.failure = {rank.rank, failure};
  }
  if (is_known_dead(rank) || exited_with_error(rank) || (options.now && rank.state == State::running))
    merged.focus = rank;
  if (!options.brief) {
    merged.stored.push_back(
        {rank.rank, wire::encode(WholeRank{rank, options.pictures ? merged.details.front() : Detail{}})});
  }
  shorten(rank);
  merged.ranks.push_back(std::move(rank));
  return merged;
}

std::vector<std::string> notices_of(const Merged& merged) {
  constexpr std::size_t most_tags = 5;
  std::vector<std::string> notices = merged.notices;
  std::map<std::string, const RankFigures*> first_with;
  std::set<std::string> contradicted;
  for (const RankFigures& rank : merged.ranks) {
    for (const auto& [key, value] : rank.tags) {
      const RankFigures& first = *first_with.try_emplace(key, &rank).first->second;
      if (first.tags.at(key) == value || contradicted.size() == most_tags || !contradicted.insert(key).second) continue;
      notices.push_back(
          absl::StrFormat("The tag %s is %s on rank %d and %s on rank %d. If these are different jobs, the report "
                          "mixes them; give each "
                          "its own LAYERMEM_RUN_ID.",
                          key, first.tags.at(key), first.rank, value, rank.rank));
    }
  }
  return notices;
}

bool has_one_device_each(const Merged& merged) {
  std::set<int> ranks;
  for (const Standing& standing : merged.standings) {
    if (model::is_device(standing.space) && !ranks.insert(standing.rank).second) return false;
  }
  return std::ranges::count_if(merged.spaces, model::is_device, &Spaces::value_type::first) >= 2;
}

Spaces with_devices_as_one(Spaces spaces) {
  Spaces joined;
  for (auto& [name, space] : spaces) {
    space.worst.name = model::Space::of(name).vendor;
    const auto [known, is_new] = joined.try_emplace(space.worst.name);
    if (is_new) {
      known->second = std::move(space);
    } else {
      merge(known->second, space);
    }
  }
  return joined;
}

const std::string& own_name(const Merged& merged, int rank, const std::string& space) {
  const auto own = std::ranges::find_if(merged.standings, [&](const Standing& standing) {
    return standing.rank == rank && is_picked(standing.space, space);
  });
  return own == merged.standings.end() ? space : own->space;
}

void for_each_rank(const Merged& merged, const std::function<void(WholeRank&)>& visit) {
  for (std::size_t i = 0; i < merged.stored.size(); ++i) {
    const StoredRank& stored = merged.stored[i];
    auto rank = wire::decode<WholeRank>(stored.spool ? stored.spool->read(stored.place) : stored.bytes);
    rank.figures.world_size = merged.ranks[i].world_size;
    sum_global_shapes(rank.figures, merged);
    visit(rank);
  }
}

std::string serialize(Merged merged) {
  for (StoredRank& stored : merged.stored) {
    if (stored.spool) stored.bytes = stored.spool->read(stored.place);
  }
  return wire::encode(merged);
}

Merged deserialize(std::string_view bytes) {
  auto merged = wire::decode<Merged>(bytes);
  if (merged.options.brief || merged.stored.size() == merged.ranks.size()) return merged;
  // Release 0.1 kept every rank whole.
  merged.stored.clear();
  for (RankFigures& rank : merged.ranks) {
    const auto detail = std::ranges::lower_bound(merged.details, rank.rank, {}, &Detail::rank);
    merged.stored.push_back(
        {rank.rank, wire::encode(WholeRank{rank, detail == merged.details.end() ? Detail{} : *detail})});
    shorten(rank);
  }
  return merged;
}

void merge(Merged& into, Merged&& from) {
  if (into.options.brief || from.options.brief) {
    into.options.brief = true;
    into.stored.clear();
    from.stored.clear();
  }
  for (const RankFigures& rank : from.ranks) {
    if (std::ranges::binary_search(into.ranks, rank.rank, {}, &RankFigures::rank)) {
      // No error, because that would leave the other ranks of a collective report waiting.
      into.notices.push_back("More than one process has rank " + std::to_string(rank.rank) +
                             "; give each its own with layermem_set_rank.");
    }
  }
  const bool in_order = into.ranks.empty() || from.ranks.empty() || into.ranks.back().rank < from.ranks.front().rank;
  append(into.ranks, from.ranks);
  append(into.stored, from.stored);
  append(into.standings, from.standings);
  append(into.details, from.details);
  if (!in_order) {
    std::ranges::stable_sort(into.ranks, {}, &RankFigures::rank);
    std::ranges::stable_sort(into.stored, {}, &StoredRank::rank);
    std::ranges::stable_sort(into.standings, {}, &Standing::rank);
    std::ranges::stable_sort(into.details, {}, &Detail::rank);
  }
  if (from.focus && (!into.focus || says_more(*from.focus, *into.focus))) into.focus = std::move(from.focus);
  if (from.failure && (!into.failure || from.failure->rank < into.failure->rank))
    into.failure = std::move(from.failure);
  if (!from.leaks.empty()) {
    append(into.leaks, from.leaks);
    keep_fastest(into.leaks);
  }
  merge(into.spaces, from.spaces);
  std::erase_if(into.details, [&](const Detail& each) { return !leads(into, each.rank); });

  std::vector<int> missing;
  std::ranges::set_union(into.missing_ranks, from.missing_ranks, std::back_inserter(missing));
  std::erase_if(missing,
                [&](int rank) { return std::ranges::binary_search(into.ranks, rank, {}, &RankFigures::rank); });
  into.missing_ranks = std::move(missing);
  append(into.notices, from.notices);
  std::ranges::sort(into.notices);
}

}  // namespace layermem::analysis
