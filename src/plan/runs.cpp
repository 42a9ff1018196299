#include "plan/runs.hpp"

#include "import/files.hpp"
#include "model/space.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

namespace layermem::planning {
namespace {

struct Outline {
  std::string type;
  Bytes weight_bytes = 0;
  std::map<std::string, std::vector<std::int64_t>> weight_shapes{};
};

/// layermem's own rows, and layers that did nothing, are no part of the model.
std::map<std::string, Outline> outlines_of(const RankFigures& rank) {
  std::map<std::string, Outline> outlines;
  for (const SpaceFigures& space : rank.spaces) {
    for (const LayerFigures& layer : space.layers) {
      const bool ran = std::ranges::any_of(layer.phases.values, &PhaseFigures::calls);
      if (layer.name.starts_with('(') || (!ran && layer.max_bytes == 0)) continue;
      Outline& outline = outlines[layer.name];
      outline.type = layer.type;
      outline.weight_bytes += layer.max[Role::weight];
      for (const TensorFigures& tensor : layer.tensors) {
        if (tensor.role == Role::weight) outline.weight_shapes[tensor.name] = tensor.global_shape;
      }
    }
  }
  return outlines;
}

std::string shapes_of(const Outline& outline) {
  return absl::StrJoin(outline.weight_shapes, " and ",
                       [](std::string* text, const auto& weights) { *text += absl::StrJoin(weights.second, "x"); });
}

std::string why_no_step(const RankFigures& rank) {
  if (rank.steps != 0) return "an earlier release kept none of its long steps; record it again";
  if (rank.state == State::finished) return "no step ended; call layermem_end_step, or let the optimizer step";
  return rank.state == State::running ? "it is still in step 1" : "it died in step 1; record a smaller job";
}

std::vector<const SpaceFigures*> used_devices(const RankFigures& rank) {
  std::vector<const SpaceFigures*> devices;
  for (const SpaceFigures& space : rank.spaces) {
    if (model::is_device(space.name) && space.peak_at) devices.push_back(&space);
  }
  std::ranges::sort(devices, {}, [](const SpaceFigures* space) { return model::Space::of(space->name).index; });
  return devices;
}

}  // namespace

std::vector<Run> open_runs(const std::vector<std::filesystem::path>& paths, std::optional<int> only_rank,
                           bool replays_every_step) {
  std::vector<Run> runs;
  for (const std::filesystem::path& path : paths) {
    if (path.empty()) throw Error("plan: the name of a run is empty");
    Run& run = runs.emplace_back(Run{path.string(), importing::find_run(path)});
    run.replays_every_step = replays_every_step;
    if (!only_rank && !run.files.missing_ranks.empty()) {
      throw Error(absl::StrFormat("%s: no profile of rank %d, which may be the worst; use a whole run, or --rank",
                                  run.name, run.files.missing_ranks.front()));
    }
    Rank first = read_rank(run, only_rank.value_or(run.files.by_rank.begin()->first));
    run.tags = std::move(first.figures.tags);
    run.world_size = run.files.world_size;
  }
  return runs;
}

Rank read_rank(const Run& run, int rank) {
  const auto file = run.files.by_rank.find(rank);
  if (file == run.files.by_rank.end()) throw Error(absl::StrFormat("%s: no profile of rank %d", run.name, rank));
  profile::Profile profile = importing::read_rank(
      file->second, rank, run.replays_every_step ? importing::Steps::one : importing::Steps::found);
  Rank read{&run, std::move(profile.state.figures), std::move(profile.state.steps)};
  read.figures.world_size = run.files.world_size;
  if (!run.replays_every_step)
    std::erase_if(read.steps, [&](const ledger::KeptStep& step) { return step.number > read.figures.steps; });
  std::ranges::sort(read.steps, {}, &ledger::KeptStep::number);
  if (read.steps.empty()) {
    throw Error(absl::StrFormat("%s: rank %d has no whole step: %s", run.name, rank,
                                profile.damage.empty() ? why_no_step(read.figures) : profile.damage));
  }
  return read;
}

void require_same_tags(std::span<const Run> runs, const std::function<bool(const std::string&)>& may_differ) {
  for (const Run& one : runs) {
    for (const Run& other : runs) {
      for (const auto& [key, value] : one.tags) {
        const auto theirs = other.tags.find(key);
        if ((theirs != other.tags.end() && theirs->second == value) || may_differ(key)) continue;
        throw Error(absl::StrFormat(
            "the tag '%s' differs too: %s in %s, and %s in %s. Vary one thing, or if it does not affect memory, add "
            "--ignore-tag %s",
            key, value, one.name, theirs == other.tags.end() ? "missing" : theirs->second, other.name, key));
      }
    }
  }
}

bool require_same_model(const Rank& one, const Rank& other, Leeway leeway) {
  const std::array ranks{&one, &other};
  const std::array outlines{outlines_of(one.figures), outlines_of(other.figures)};
  const auto refuse = [&](const std::string& layer, const std::string& how) {
    throw Error(
        absl::StrFormat("%s and %s are different models: the layer %s %s", one.run->name, other.run->name, layer, how));
  };
  for (const std::size_t side : {0, 1}) {
    for (const auto& [name, outline] : outlines[side]) {
      if (outlines[1 - side].contains(name) || (leeway >= Leeway::sharding && outline.weight_bytes == 0)) continue;
      refuse(name, "is only in " + ranks[side]->run->name);
    }
  }
  bool weights_differ = false;
  for (const auto& [name, ours] : outlines[0]) {
    if (!outlines[1].contains(name)) continue;
    const Outline& theirs = outlines[1].at(name);
    if (ours.type != theirs.type) refuse(name, "has the types '" + ours.type + "' and '" + theirs.type + "'");
    const bool are_described = !ours.weight_shapes.empty() && !theirs.weight_shapes.empty();
    if (are_described && ours.weight_shapes != theirs.weight_shapes) {
      if (leeway != Leeway::weights && leeway != Leeway::both)
        refuse(name, "has weights of " + shapes_of(ours) + ", and " + shapes_of(theirs));
      weights_differ = true;
    } else if (!are_described && ours.weight_bytes != theirs.weight_bytes) {
      if (leeway == Leeway::none) {
        refuse(name, absl::StrFormat("has %d and %d bytes of weights", ours.weight_bytes, theirs.weight_bytes));
      }
      weights_differ = true;
    }
  }
  return weights_differ;
}

std::pair<std::optional<Bytes>, std::optional<Bytes>> overhead_of(const SpaceFigures& space) {
  std::optional<Bytes> cached, untracked;
  if (const auto& pools = space.pools) {
    cached = std::max(pools->cached_at_peak_bytes, pools->reserved_peak_bytes - space.peak_bytes);
  }
  if (const auto& reading = space.reading) {
    if (reading->driver_cached_bytes) {
      cached = std::max(cached.value_or(0), reading->used_bytes + reading->cached_bytes - space.peak_bytes);
    }
    untracked = reading->untracked_bytes();
    if (untracked) *untracked += reading->free_heap_bytes.value_or(0);
  }
  // At the end of a step, the host's untracked memory includes what malloc has kept of the peak.
  const Bytes beyond = space.most_charged_bytes.value_or(0) - space.peak_bytes - cached.value_or(0);
  if (model::is_host(space.name) && beyond > 0) untracked = beyond;
  return {cached, untracked};
}

const SpaceFigures* counterpart(const RankFigures& base, const SpaceFigures& space, const RankFigures& rank) {
  const std::vector<const SpaceFigures*> ours = used_devices(base), theirs = used_devices(rank);
  if (const auto device = std::ranges::find(ours, &space); device != ours.end()) {
    return device - ours.begin() < std::ssize(theirs) ? theirs[device - ours.begin()] : nullptr;
  }
  const auto same = std::ranges::find(rank.spaces, space.name, &SpaceFigures::name);
  return same != rank.spaces.end() && same->peak_at ? &*same : nullptr;
}

}  // namespace layermem::planning
