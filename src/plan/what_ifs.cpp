#include "plan/what_ifs.hpp"

#include "model/space.hpp"
#include "plan/allocator_settings.hpp"
#include "plan/checkpoints.hpp"
#include "plan/chunked_loss.hpp"
#include "plan/optimizers.hpp"
#include "plan/patterns.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace layermem::planning {
namespace {

constexpr int most_chunks = 1024;

std::vector<bool> layers_with_forwards(const Schedule& schedule) {
  std::vector<bool> has_forward(schedule.layers.size());
  for (const Schedule::Call& call : schedule.calls) {
    if (call.phase == Phase::forward) has_forward[call.layer] = true;
  }
  return has_forward;
}

void require_head_outside(const Schedule& schedule, const Losses& losses, std::span<const LayerId> layers) {
  const std::vector<LayerId> barred = around_head(schedule, losses);
  const auto chosen = std::ranges::find_first_of(barred, layers);
  if (chosen == barred.end()) return;
  throw Error("--checkpoint: --chunk-loss puts " + schedule.layers[barred.front()].name +
              " in checkpoints of its own, so " + schedule.layers[*chosen].name + " cannot have one");
}

}  // namespace

bool has_any(const WhatIfs& what_ifs) {
  return !what_ifs.checkpoint.empty() || what_ifs.chunk_loss || what_ifs.shard_optimizer || what_ifs.optimizer_step;
}

WhatIfs checked(WhatIfs what_ifs) {
  for (std::string& pattern : what_ifs.checkpoint) absl::StripAsciiWhitespace(&pattern);
  if (const auto chunks = what_ifs.chunk_loss; chunks && (*chunks < 2 || *chunks > most_chunks))
    throw Error("--chunk-loss: " + std::to_string(*chunks) + " is not a number of chunks from 2 to 1024");
  if (const auto ranks = what_ifs.shard_optimizer; ranks && *ranks < 2)
    throw Error("--shard-optimizer: " + std::to_string(*ranks) + " is not a number of ranks of 2 or more");
  if (std::optional<std::string>& typed = what_ifs.optimizer_step) {
    const std::string kind =
        absl::StrReplaceAll(absl::AsciiStrToLower(absl::StripAsciiWhitespace(*typed)), {{"_", "-"}});
    if (std::ranges::count(std::array{foreach_step, single_step, fused_step, step_in_backward}, kind) == 0)
      throw Error("--optimizer-step: there is no kind '" + *typed + "'; use foreach, single, fused or in-backward");
    if (kind == step_in_backward && what_ifs.shard_optimizer)
      throw Error(
          "--shard-optimizer needs gradients that are reduced after backward, so the step cannot be in-backward");
    typed = kind;
  }
  if (what_ifs.allocator) what_ifs.allocator = typed_settings(*what_ifs.allocator).text;
  return what_ifs;
}

std::vector<LayerId> layers_matching(const Schedule& schedule, std::span<const std::string> patterns) {
  const std::vector<bool> has_forward = layers_with_forwards(schedule);
  std::vector<LayerId> layers;
  for (LayerId layer{}; layer < schedule.layers.size(); ++layer) {
    const auto matches = [&](const std::string& pattern) {
      return matches_pattern(pattern, schedule.layers[layer].name);
    };
    if (has_forward[layer] && std::ranges::any_of(patterns, matches)) layers.push_back(layer);
  }
  return layers;
}

bool Outcomes::note(const std::string& option, const std::string& why_not, const Schedule& schedule) {
  if (why_not.empty()) applied_.insert(option);
  if (model::is_device(schedule.space) || !refusals_.contains(option)) refusals_[option] = why_not;
  return why_not.empty();
}

void Outcomes::apply(const WhatIfs& what_ifs, Schedule& schedule) {
  const std::vector<LayerId> layers = layers_matching(schedule, what_ifs.checkpoint);
  for (const std::string& pattern : what_ifs.checkpoint) {
    const auto matches = [&](LayerId layer) { return matches_pattern(pattern, schedule.layers[layer].name); };
    if (std::ranges::any_of(layers, matches)) applied_.insert("=" + pattern);
    if (applied_.contains("=" + pattern)) continue;
    for (const Schedule::Call& call : schedule.calls) {
      if (call.phase == Phase::forward) layers_.insert(schedule.layers[call.layer].name);
    }
  }
  const std::string kind = what_ifs.optimizer_step.value_or("");
  const bool changes_step = !kind.empty() && note("--optimizer-step", why_no_other_step(schedule, kind), schedule);
  const bool shards = what_ifs.shard_optimizer && note("--shard-optimizer", why_no_sharding(schedule), schedule);
  if (const std::optional<int> chunks = what_ifs.chunk_loss) {
    const Losses losses = losses_of(schedule);
    if (note("--chunk-loss", losses.passes.empty() ? losses.why_none : "", schedule)) {
      require_head_outside(schedule, losses, layers);
      chunk_loss(schedule, losses, *chunks);
    }
  }
  change_optimizer(schedule, changes_step ? kind : "", shards ? what_ifs.shard_optimizer.value_or(1) : 1);
  checkpoint(schedule, layers);
}

void Outcomes::require_applied(const WhatIfs& what_ifs) const {
  for (const std::string& pattern : what_ifs.checkpoint) {
    if (applied_.contains("=" + pattern)) continue;
    const std::vector<std::string> names(layers_.begin(), layers_.end());
    throw Error("--checkpoint: '" + pattern + "' matches no layer that has a forward" +
                (names.empty() ? "" : "; the nearest are " + absl::StrJoin(nearest_patterns(pattern, names), ", ")));
  }
  for (const auto& [option, why] : refusals_) {
    if (!applied_.contains(option)) throw Error(option + ": " + why);
  }
}

Schedule changed(Schedule schedule, const WhatIfs& what_ifs) {
  Outcomes().apply(what_ifs, schedule);
  return schedule;
}

}  // namespace layermem::planning
