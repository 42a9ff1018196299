#include "plan/model.hpp"

#include "analysis/deaths.hpp"
#include "model/layer_names.hpp"
#include "model/space.hpp"
#include "plan/growth.hpp"
#include "support/sizes.hpp"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

namespace layermem::planning {
namespace {

bool has_first_step(const Rank* rank) { return rank->steps.front().number == 1; }
bool has_later_step(const Rank* rank) { return rank->steps.back().number > 1; }

/// Steps may differ in size, so peaks are compared only if they share their step, or their layer and phase.
bool have_like_peaks(const SpaceFigures& space, std::span<const Rank* const> ranks) {
  const Moment ours = space.peak_at.value_or(Moment{});
  return std::ranges::all_of(ranks, [&](const Rank* rank) {
    const SpaceFigures* its = counterpart(ranks.front()->figures, space, rank->figures);
    const Moment theirs = its == nullptr ? ours : its->peak_at.value_or(ours);
    const bool is_same_call = theirs.layer == ours.layer && theirs.phase == ours.phase;
    return theirs.step == ours.step || (is_same_call && std::min(theirs.step, ours.step) > 1);
  });
}

/// The peak's, or else the latest.
const ledger::KeptStep& later_step(const Rank& rank, const SpaceFigures& space) {
  const auto found = std::ranges::find(rank.steps, space.peak_at.value_or(Moment{}).step, &ledger::KeptStep::number);
  return found == rank.steps.end() || found->number == 1 ? rank.steps.back() : *found;
}

std::string sources_of(const SpaceFigures* space) {
  if (space == nullptr) return "no block";
  std::vector<std::string> sources = space->sources;
  std::ranges::sort(sources);
  return absl::StrJoin(sources, " and ") +
         (space->min_block_bytes == 0 ? "" : " from " + format_size(space->min_block_bytes));
}

void add_warnings(const Rank& rank, const SpaceFigures& space, const Blocks& blocks, std::vector<std::string>& into) {
  const auto warn = [&](const std::string& text) { into.push_back(rank.run->name + ": " + text); };
  const Bytes peak = peak_to_replay(space, blocks);
  if (std::ranges::max(blocks.peaks) < peak - peak / 100) {
    warn(absl::StrFormat("its %s, which is not among the steps compared. The peak may be higher.",
                         peak == space.peak_bytes
                             ? absl::StrFormat("peak came in step %d", space.peak_at.value_or(Moment{}).step)
                             : "steady peak came in another step"));
  }
  // An evaluation pass or a longer sequence, say, which is small now and may hold the peak of a larger job.
  Bytes activations = 0, replayed_activations = 0;
  std::string held_more;
  for (std::size_t id = 0; id < space.layers.size(); ++id) {
    activations += space.layers[id].max[Role::activation];
    replayed_activations += blocks.activation_highs[id];
    const Bytes most = space.layers[id].max_bytes, replayed = blocks.layer_highs[id];
    if (!held_more.empty() || most - replayed <= std::max(peak / 100, replayed / 10)) continue;
    held_more = absl::StrFormat("%s held more outside the steps compared, %s against %s", space.layers[id].name,
                                format_size(most), format_size(replayed));
  }
  if (const Bytes more = activations - replayed_activations; held_more.empty() && more > replayed_activations / 100) {
    held_more = "other steps had " + format_share(more, replayed_activations) + " more activations than those compared";
  }
  if (!held_more.empty() && blocks.peaks.size() > 1) warn(held_more + ". That is not predicted.");
  if (blocks.most_activations.back() < blocks.most_activations.front() / 10 * 9) {
    warn("its last step has fewer activations than its first, as after a short last batch. The peak may be wrong.");
  }
  if (!space.leaks.empty()) warn("it leaks, which is not predicted. layermem report shows where.");
  if (rank.figures.quality.dropped_events != 0) warn("it dropped events. The peak may be higher.");
}

std::vector<Bytes> sizes_in(const Blocks& blocks, const Group& group) {
  std::vector<Bytes> sizes(group.blocks.size());
  std::ranges::transform(group.blocks, sizes.begin(), [&](std::size_t block) { return blocks.blocks[block].bytes; });
  return sizes;
}

class RuleFinder {
 public:
  /// `others` are the blocks of all but the first of `ranks`.
  RuleFinder(SpaceModel& model, std::span<const Rank* const> ranks, std::span<const Blocks> others, const Sizer& sizer)
      : model_(model), ranks_(ranks), others_(others), sizer_(sizer) {}

  void find() {
    model_.rules.resize(model_.base.blocks.size());
    for (const auto& [key, group] : model_.base.groups) find(key, group);
    for (const Blocks& other : others_) {
      for (const auto& [key, group] : other.groups) {
        if (!model_.base.groups.contains(key)) lack(key, std::ranges::max(sizes_in(other, group)));
      }
    }
  }

 private:
  void lack(const GroupKey& key, Bytes bytes) {
    model_.lacking[key.layer] = std::max(model_.lacking[key.layer], bytes);
  }

  [[nodiscard]] bool is_in_another_run(const Sizes& sizes) const {
    for (std::size_t rank = 1; rank < sizes.size(); ++rank) {
      if (sizes[rank] && ranks_[rank]->run != ranks_.front()->run) return true;
    }
    return false;
  }

  /// Whether the number of blocks that are held at once follows what was varied.
  [[nodiscard]] bool grows_in_number(const GroupKey& key, const Group& group) const {
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) {
      const auto found = others_[rank - 1].groups.find(key);
      if (found == others_[rank - 1].groups.end()) continue;
      const auto ours = static_cast<double>(group.count_at_high),
                 theirs = static_cast<double>(found->second.count_at_high);
      const double varied = std::log(sizer_.likeness(rank).ratio);
      if (varied != 0 && std::abs(theirs - ours) >= 4 && std::log(theirs / ours) / varied > 0.75) return true;
    }
    return false;
  }

  /// Each block's sizes, and last the most that the group held.
  std::vector<Sizes> sizes_across(const GroupKey& key, const Group& group) {
    const std::vector<Bytes> ours = sizes_in(model_.base, group);
    std::vector<Sizes> sizes(ours.size() + 1, Sizes(ranks_.size()));
    for (std::size_t i = 0; i < ours.size(); ++i) sizes[i].front() = ours[i];
    sizes.back().front() = group.high;
    for (std::size_t rank = 1; rank < ranks_.size(); ++rank) {
      const auto found = others_[rank - 1].groups.find(key);
      if (found == others_[rank - 1].groups.end()) continue;
      std::vector<Bytes> theirs = sizes_in(others_[rank - 1], found->second);
      const auto places = match(ours, theirs, sizer_.likeness(rank));
      for (std::size_t i = 0; i < ours.size(); ++i) {
        if (const auto place = places[i]) sizes[i][rank] = std::exchange(theirs[*place], 0);
      }
      sizes.back()[rank] = found->second.high;
      if (const Bytes left = std::ranges::max(theirs); left != 0) lack(key, left);
    }
    return sizes;
  }

  void find(const GroupKey& key, const Group& group) {
    const std::vector<Sizes> sizes = sizes_across(key, group);
    const std::size_t layer = model_.base.blocks[group.blocks.front()].layer;
    const auto block = [&](std::size_t i) -> const Block& { return model_.base.blocks[group.blocks[i]]; };
    const auto rule = [&](std::size_t i) -> Rule& { return model_.rules[group.blocks[i]]; };
    if (key.layer == cublas_layer) {
      for (std::size_t i = 0; i < group.blocks.size(); ++i) rule(i) = Rule::fixed(block(i).bytes);
      return;
    }
    if (const auto high = sizer_.rule_of_group(layer, key.role, sizes.back());
        high && is_in_another_run(sizes.back())) {
      for (std::size_t i = 0; i < group.blocks.size(); ++i)
        rule(i).add(*high, static_cast<double>(block(i).bytes) / static_cast<double>(group.high));
      return;
    }
    absl::flat_hash_map<Bytes, std::size_t> paired_by_size;
    std::vector<std::size_t> unpaired;
    for (std::size_t i = 0; i < group.blocks.size(); ++i) {
      if (is_in_another_run(sizes[i])) {
        rule(i) = sizer_.rule(layer, key.role, sizes[i]);
        if (!std::ranges::all_of(sizes[i], &std::optional<Bytes>::has_value)) rule(i).doubt = not_in_every_run;
        paired_by_size[block(i).bytes] = i;
      } else if (block(i).is_one_off) {  // the other runs have found a tuner's results in its cache
        rule(i) = Rule::fixed(block(i).bytes, not_in_every_run);
      } else {
        unpaired.push_back(i);
      }
    }

    // A block with the size of a paired one is another turn of a loop.
    std::vector<std::size_t> piled;
    for (const std::size_t i : unpaired) {
      const bool stays = block(i).outlives_step && (key.is_older || key.step == 0);
      const auto twin = paired_by_size.find(block(i).bytes);
      rule(i) =
          twin == paired_by_size.end() ? sizer_.rule_of_one(layer, key.role, stays, sizes[i]) : rule(twin->second);
      rule(i).doubt = not_in_every_run;
      if (twin != paired_by_size.end() && !key.is_older && !stays) piled.push_back(group.blocks[i]);
    }
    const bool all_pile_up = grows_in_number(key, group);
    if (all_pile_up) piled = group.blocks;
    std::erase_if(piled, [&](std::size_t id) { return !is_at_high(group, id); });
    if (all_pile_up) {
      for (const std::size_t id : piled) model_.rules[id] = Rule::fixed(model_.base.blocks[id].bytes, not_in_every_run);
    }
    if (!piled.empty()) share_gain(group, sizer_.rule(layer, key.role, sizes.back()), piled);
  }

  [[nodiscard]] bool is_at_high(const Group& group, std::size_t id) const {
    return model_.base.blocks[id].born <= group.high_at && group.high_at < model_.base.blocks[id].freed;
  }

  /// Where blocks pile up, as in a recurrent layer, their number grows too. So they share whatever the group's highest
  /// sum gains beyond its blocks.
  void share_gain(const Group& group, Rule high, std::span<const std::size_t> piled) {
    for (const std::size_t id : group.blocks) {
      if (is_at_high(group, id)) high.add(model_.rules[id], -1);
    }
    const auto bytes = [&](std::size_t id) { return static_cast<double>(model_.base.blocks[id].bytes); };
    double all = 0;
    for (const std::size_t id : piled) all += bytes(id);
    for (const std::size_t id : piled) model_.rules[id].add(high, bytes(id) / all);
  }

  SpaceModel& model_;
  std::span<const Rank* const> ranks_;
  std::span<const Blocks> others_;
  const Sizer& sizer_;
};

void add_cached(SpaceModel& model, const Sizes& cached, std::span<const Bytes> peaks, const Sizer& sizer) {
  model.cached = sizer.overhead(cached);
  model.arena = peaks.front() + cached.front().value_or(0);
  for (std::size_t i = 0; i < peaks.size(); ++i) {
    const Bytes bytes = cached[i].value_or(0);
    if (peaks[i] + bytes != model.arena) model.arena = 0;
    model.most_cached = std::max(model.most_cached, bytes);
    const double share = static_cast<double>(bytes) / static_cast<double>(std::max<Bytes>(1, peaks[i]));
    model.most_cached_share = std::max(model.most_cached_share, share);
  }
}

void add_space(Model& model, const SpaceFigures& space, std::span<const Rank* const> ranks, const Sizer& sizer) {
  std::vector<Blocks> blocks;
  Sizes cached, untracked;
  std::vector<Bytes> peaks;
  const bool by_peak = have_like_peaks(space, ranks);
  for (const Rank* rank : ranks) {
    const SpaceFigures* its = counterpart(model.base->figures, space, rank->figures);
    if (its == nullptr ? model::is_host(space.name) || model::is_device(space.name)
                       : sources_of(its) != sources_of(&space)) {
      throw Error(absl::StrFormat("%s and %s were recorded differently: %s has %s, and %s. Give both the same options",
                                  model.base->run->name, rank->run->name, space.name, sources_of(&space),
                                  sources_of(its)));
    }
    Blocks& read = blocks.emplace_back();
    std::tie(cached.emplace_back(), untracked.emplace_back()) = overhead_of(its == nullptr ? space : *its);
    peaks.push_back((its == nullptr ? space : *its).peak_bytes);
    if (its == nullptr) continue;
    std::vector<const ledger::KeptStep*> steps;
    if (std::ranges::all_of(ranks, has_first_step)) steps.push_back(&rank->steps.front());
    if (std::ranges::all_of(ranks, has_later_step))
      steps.push_back(by_peak ? &later_step(*rank, *its) : &rank->steps.back());
    if (rank->run->replays_every_step) {
      read = blocks_of_every_step(*its, rank->steps, rank->figures.steps, last_failure(rank->figures));
      continue;
    }
    read = blocks_of(*its, steps, ranks.size() == 1 && died_in_step_2(rank->figures));
    add_warnings(*rank, *its, read, model.warnings);
    const auto is_near = [](double a, double b) { return std::abs(a - b) < 0.01; };
    if (!std::ranges::equal(read.thinned_edges, blocks.front().thinned_edges, is_near)) {
      model.warnings.emplace_back(
          "The runs have kept different parts of their long steps. If their micro-batches differ in size, the peak may "
          "be "
          "wrong; record with a higher LAYERMEM_JOURNAL_EVENTS.");
    }
  }
  SpaceModel& added = model.spaces.emplace_back(SpaceModel{&space, std::move(blocks.front())});
  if (cached.front()) add_cached(added, cached, peaks, sizer);
  added.allocator = allocator_in(space, last_failure(model.base->figures), ranks.size() == 1);
  if (ranks.size() == 1) {
    for (const Block& block : added.base.blocks) added.rules.push_back(Rule::fixed(block.bytes));
    added.arena = 0;
  } else {
    RuleFinder(added, ranks, std::span(blocks).subspan(1), sizer).find();
  }
  if (const std::optional<Bytes> base = untracked.front()) {
    added.untracked = sizer.overhead(untracked);
    added.least_untracked = added.most_untracked = *base;
    for (const std::optional<Bytes>& bytes : untracked) {
      added.least_untracked = std::min(added.least_untracked, bytes.value_or(*base));
      added.most_untracked = std::max(added.most_untracked, bytes.value_or(*base));
    }
  }
}

}  // namespace

Model model_of(std::span<const Rank* const> ranks, const Sizer& sizer, const std::string& space) {
  Model model{ranks.front()};
  if (const auto brief = std::ranges::find_if_not(ranks, has_later_step);
      brief != ranks.end() && !model.base->run->replays_every_step) {
    if (const auto split = std::ranges::find_if_not(ranks, has_first_step); split != ranks.end()) {
      throw Error(
          absl::StrFormat("no whole step to compare: %s has only step 1, which an earlier release did not keep in %s",
                          (*brief)->run->name, (*split)->run->name));
    }
    model.warnings.push_back(
        (*brief)->run->name +
        (ranks.size() == 1 && died_in_step_2(ranks.front()->figures)
             ? ": it died in step 2, so step 1 is replayed with the optimizer's state there from the start."
             : ": it has only step 1 whole. Later steps often need more."));
  }
  for (const Rank* rank : ranks) {
    if (const std::string &ours = model.base->figures.target, &theirs = rank->figures.target; ours != theirs) {
      model.warnings.push_back("The runs' targets differ: " + std::min(ours, theirs) + " and " +
                               std::max(ours, theirs) + ".");
    }
  }
  for (const SpaceFigures& each : model.base->figures.spaces) {
    if (each.peak_at && analysis::is_picked(each.name, space)) add_space(model, each, ranks, sizer);
  }
  if (model.spaces.empty()) {
    throw Error(absl::StrFormat("%s: rank %d recorded no block%s", model.base->run->name, model.base->figures.rank,
                                space.empty() ? "; use layermem run --malloc" : " in the space '" + space + "'"));
  }
  return model;
}

const Failure* last_failure(const RankFigures& rank) {
  return rank.failures.empty() || rank.failures.back().at.step <= rank.steps ? nullptr : &rank.failures.back();
}

bool ended_badly(const RankFigures& rank) {
  return analysis::is_known_dead(rank) || analysis::exited_with_error(rank) || last_failure(rank) != nullptr;
}

bool died_in_step_2(const RankFigures& rank) { return rank.steps == 1 && ended_badly(rank); }

Model model_of(const Rank& rank, const std::string& space) { return model_of(std::array{&rank}, Growth({1}), space); }

}  // namespace layermem::planning
