#include "plan/advisor.hpp"

#include "model/layer_names.hpp"
#include "plan/checkpoint_search.hpp"
#include "plan/chunked_loss.hpp"
#include "plan/optimizers.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>

namespace layermem::planning {
namespace {

// Costs are shares of a step. No change is free, and those whose time is not known count as a twentieth.
constexpr double least_cost = 1e-6, unknown_cost = 0.05;
/// A step in backward changes the training loop, and layermem cannot see all that it would break.
constexpr double last_resort_cost = 10;
constexpr std::size_t work_of_swaps = 100'000'000, most_candidates = 2048;

/// Layers that run equally deep, so that none is inside another.
struct Tier {
  std::vector<Candidate> candidates;
  std::vector<std::vector<std::vector<Cut>>> cuts;  // by subject and candidate
};

/// Nothing if the layer runs at several depths, or not at all.
std::optional<std::size_t> depth_of(const Schedule& schedule, std::span<const std::size_t> forwards) {
  const auto depth = [&](std::size_t call) { return schedule.calls[call].depth; };
  if (forwards.empty() || std::ranges::count(forwards, depth(forwards.front()), depth) != std::ssize(forwards))
    return std::nullopt;
  return depth(forwards.front());
}

std::vector<Tier> tiers_of(std::span<const Schedule> schedules, std::span<const std::vector<LayerId>> barred) {
  std::map<std::size_t, Tier> tiers;
  std::map<std::string, std::pair<std::size_t, std::size_t>> places;  // the depth, and the place in that tier
  for (std::size_t subject = 0; subject < schedules.size(); ++subject) {
    const Schedule& schedule = schedules[subject];
    const Cuts all(schedule);
    for (LayerId layer{}; layer < schedule.layers.size(); ++layer) {
      const std::string& name = schedule.layers[layer].name;
      const std::optional<std::size_t> depth = depth_of(schedule, all.forwards_of(layer));
      if (!depth || (schedule.is_python && parent_of(name).empty()) ||
          std::ranges::count(barred[subject], layer) != 0 || !all.why_not(layer).empty())
        continue;
      std::vector<Cut> cuts = all.of(layer);
      Bytes saved = 0;
      for (const Cut& cut : cuts) {
        for (const Cut::Saved& each : cut.saved)
          saved += each.dropped < cut.replay.tick ? schedule.lives[each.life].bytes : 0;
        saved -= cut.own_bytes;
      }
      if (saved <= 0) continue;
      const auto [place, is_new] = places.try_emplace(name, *depth, tiers[*depth].candidates.size());
      if (place->second.first != *depth) continue;
      Tier& tier = tiers[*depth];
      if (is_new) tier.candidates.push_back({name, all.time_share(layer).value_or(0) + least_cost, saved});
      tier.cuts.resize(schedules.size());
      for (auto& own : tier.cuts) own.resize(tier.candidates.size());
      tier.cuts[subject][place->second.second] = std::move(cuts);
    }
  }
  std::vector<Tier> found;
  for (auto& [depth, tier] : tiers) {
    if (!tier.candidates.empty() && tier.candidates.size() <= most_candidates) found.push_back(std::move(tier));
  }
  return found;
}

/// Changes other than checkpoints, with the searches for those.
struct Option {
  WhatIfs changes;
  double cost = 0;
  std::vector<CheckpointSearch> searches{};
};

class Advisor {
 public:
  Advisor(std::span<const Subject> subjects, const std::set<std::string>& kinds, bool has_last_resort)
      : subjects_(subjects), kinds_(kinds), has_last_resort_(has_last_resort) {
    add_options({}, 0);
    if (!kinds.contains(chunk_kind)) return;
    for (const Subject& subject : subjects) {
      const Losses losses = losses_of(subject.schedule);
      if (losses.passes.empty()) continue;
      const LayerId head = subject.schedule.calls[losses.passes.front().head].layer;
      add_options({.chunk_loss = useful_chunks(subject.schedule, losses)},
                  Cuts(subject.schedule).time_share(head).value_or(0) + least_cost);
      return;
    }
  }

  [[nodiscard]] Bytes least_need() const {
    Bytes least = INT64_MAX;
    for (const Option& option : options_) {
      for (const CheckpointSearch& search : option.searches) least = std::min(least, search.least_peak());
    }
    return least;
  }

  [[nodiscard]] WhatIfs cheapest(Bytes most, std::size_t work) const {
    WhatIfs best;
    double least = INFINITY;
    for (const Option& option : options_) {
      for (const CheckpointSearch& search : option.searches) {
        const auto found = option.cost < least ? search.cheapest(most, work / option.searches.size()) : std::nullopt;
        if (!found || option.cost + found->cost >= least) continue;
        least = option.cost + found->cost;
        best = option.changes;
        best.checkpoint = found->layers;
      }
    }
    return best;
  }

 private:
  template <class Test>
  [[nodiscard]] bool every(const Test& test) const {
    return std::ranges::all_of(subjects_, test, &Subject::schedule);
  }

  /// Each with its cost.
  [[nodiscard]] std::vector<std::pair<WhatIfs, double>> optimizer_changes() const {
    std::vector<std::pair<WhatIfs, double>> all{{{}, 0}};
    for (const char* kind : {fused_step, step_in_backward}) {
      if (kind == std::string_view(step_in_backward) && !has_last_resort_) continue;
      if (kinds_.contains(step_kind) &&
          every([&](const Schedule& each) { return why_no_other_step(each, kind).empty(); }))
        all.push_back({{.optimizer_step = kind}, kind == std::string_view(fused_step) ? least_cost : last_resort_cost});
    }
    const auto can_shard = [](const Schedule& each) {
      return each.world_size > 1 && each.optimizer && each.optimizer->place == "replicated" &&
             why_no_sharding(each).empty();
    };
    if (!kinds_.contains(shard_kind) || !every(can_shard)) return all;
    for (auto [changes, cost] : std::vector(all)) {
      changes.shard_optimizer = subjects_.front().schedule.world_size;
      all.emplace_back(changes, cost + unknown_cost);
    }
    return all;
  }

  void add_options(const WhatIfs& loss, double loss_cost) {
    std::vector<Schedule> schedules;
    std::vector<std::vector<LayerId>> barred;
    for (const Subject& subject : subjects_) {
      schedules.push_back(changed(subject.schedule, loss));
      barred.push_back(around_head(subject.schedule, loss.chunk_loss ? losses_of(subject.schedule) : Losses{}));
    }
    std::vector<Tier> tiers = kinds_.contains(checkpoint_kind) ? tiers_of(schedules, barred) : std::vector<Tier>();
    if (tiers.empty()) tiers.emplace_back().cuts.resize(schedules.size());
    for (const auto& [changes, cost] : optimizer_changes()) {
      std::vector<std::vector<PeakModel>> models(tiers.size());
      for (std::size_t i = 0; i < schedules.size(); ++i) {
        const auto levels = levels_of(changed(schedules[i], changes));
        for (std::size_t tier = 0; tier < tiers.size(); ++tier)
          models[tier].emplace_back(schedules[i], levels, tiers[tier].cuts[i], subjects_[i].overhead);
      }
      Option& option = options_.emplace_back(Option{changes, loss_cost + cost});
      option.changes.chunk_loss = loss.chunk_loss;
      for (std::size_t tier = 0; tier < tiers.size(); ++tier)
        option.searches.emplace_back(tiers[tier].candidates, std::move(models[tier]));
    }
  }

  std::span<const Subject> subjects_;
  const std::set<std::string>& kinds_;
  bool has_last_resort_;
  std::vector<Option> options_;
};

}  // namespace

std::set<std::string> kinds_named(std::span<const std::string> only) {
  std::set<std::string> all{checkpoint_kind, chunk_kind, step_kind, shard_kind, allocator_kind}, kinds;
  for (const std::string& typed : only) {
    const std::vector<std::string> words = absl::StrSplit(typed, ',');
    for (const std::string& word : words) {
      const std::string kind =
          absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(word)), {{"-", "_"}});
      if (!all.contains(kind)) {
        throw Error("--only: there is no advice of the kind '" + word +
                    "'; use checkpoint, chunk_loss, optimizer_step, shard_optimizer or allocator");
      }
      kinds.insert(kind);
    }
  }
  return only.empty() ? std::move(all) : std::move(kinds);
}

WhatIfs choose_changes(std::span<const Subject> subjects, std::optional<Bytes> most,
                       const std::set<std::string>& kinds) {
  const Advisor advisor(subjects, kinds, most || kinds == std::set<std::string>{step_kind});
  const Bytes least = advisor.least_need();
  if (most) return advisor.cheapest(std::max(*most, least), work_of_swaps);
  // The last hundredth is not worth a change.
  return advisor.cheapest(least + std::ranges::max_element(subjects, {}, &Subject::peak)->peak / 100, 0);
}

}  // namespace layermem::planning
