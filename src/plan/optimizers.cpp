#include "plan/optimizers.hpp"

#include <absl/strings/match.h>

#include <algorithm>
#include <queue>

namespace layermem::planning {
namespace {

/// The calls of optimizers that follow a backward. One that runs a closure is also entered before it.
std::vector<const Schedule::Call*> updates_in(const Schedule& schedule, const Schedule::Step& step) {
  std::vector<const Schedule::Call*> updates;
  bool has_backward = false;
  for (const Schedule::Call& call : schedule.entered_in(step.began, step.ended)) {
    has_backward |= call.phase == Phase::backward;
    if (has_backward && call.phase == Phase::optimizer && call.exited < step.ended) updates.push_back(&call);
  }
  return updates;
}

/// The gradients that are alive at `tick`. Each stands for its parameter. They are in the optimizer's order, which is
/// that in which it made its state. Layers' ids have the model's order only if no other model came before it.
std::vector<std::size_t> gradients_at(const Schedule& schedule, Tick tick) {
  std::vector<std::size_t> first_state(schedule.layers.size(), SIZE_MAX);
  for (std::size_t i = schedule.recorded; i-- > 0;) {
    if (schedule.lives[i].role == Role::optimizer_state) first_state[schedule.lives[i].layer] = i;
  }
  std::vector<std::size_t> found;
  for (auto [i, end] = schedule.born_in(0, tick); i < end; ++i) {
    const Schedule::Life& life = schedule.lives[i];
    if (life.role == Role::gradient && life.bytes != 0 && life.freed > tick) found.push_back(i);
  }
  std::ranges::stable_sort(found, {}, [&](std::size_t i) {
    const Schedule::Life& life = schedule.lives[i];
    return std::tuple(first_state[life.layer], life.layer, -life.bytes);
  });
  return found;
}

std::string why_no_update(const Schedule& schedule) {
  for (const Schedule::Step& step : schedule.steps) {
    const std::vector<const Schedule::Call*> updates = updates_in(schedule, step);
    if (updates.empty()) return "no optimizer ran after a backward";
    if (schedule.calls[updates.front()->parent].phase == Phase::backward)
      return "the optimizer steps in backward already";
    if (updates.size() > 1) return "a step has several optimizers, whose parameters cannot be told apart";
    const std::vector<std::size_t> gradients = gradients_at(schedule, updates.front()->entered);
    if (gradients.empty()) return "the optimizer's step has no gradients";
    Bytes bytes = 0;  // without what a GPU's allocator rounds up
    for (const std::size_t i : gradients) bytes += std::max<Bytes>(0, schedule.lives[i].bytes - 512);
    if (schedule.optimizer && bytes - bytes / 20 > schedule.optimizer->bytes)
      return "some gradients are not of the optimizer's parameters, and the profile does not say which";
  }
  return {};
}

std::string why_not_in_backward(const Schedule& schedule, const Clue& optimizer) {
  if (schedule.keeps_graph) return graph_is_kept;
  if (optimizer.place == "replicated" || optimizer.place == "sharded")
    return "gradients are reduced over the ranks, so none can be applied as it is made";
  for (const Schedule::Step& step : schedule.steps) {
    const Tick update = updates_in(schedule, step).front()->entered;
    Tick last_backward = 0;
    for (const Schedule::Call& call : schedule.entered_in(step.began, update)) {
      if (call.phase == Phase::forward && last_backward != 0) return "a step sums the gradients of several backwards";
      if (call.phase == Phase::backward) last_backward = call.exited;
    }
    for (auto [i, end] = schedule.born_in(last_backward, update); i < end; ++i) {
      const std::string name = schedule.provenance_of(schedule.lives[i]).operator_name;
      if (absl::StrContains(name, "norm") || absl::StrContains(name, "reciprocal"))
        return "gradients are clipped or unscaled after backward, which needs them all";
    }
  }
  return optimizer.place.empty() ? "" : "gradients are clipped, unscaled or added to after they are made";
}

/// What the optimizer holds for a while as it updates parameters.
class Scratch {
 public:
  Scratch(Schedule& schedule, const Clue& optimizer, LayerId layer, Tick tick, CallSlot slot = no_call)
      : schedule_(schedule),
        has_roots_(optimizer.name != "SGD"),
        copies_(optimizer.count != 0),
        layer_(layer),
        tick_(tick),
        slot_(slot) {}

  /// Adam makes a square root and a quotient, and keeps the quotient until the next is made.
  void update(Bytes bytes, std::size_t block) {
    const std::size_t copy = make(copies_ ? bytes : 0, block);
    if (has_roots_) {
      const std::size_t root = make(bytes, block), quotient = make(bytes, block);
      free(root);
      if (const auto before = std::exchange(quotient_, quotient)) free(*before);
    }
    free(copy);
  }

  /// The copies of the gradients are gone before the square roots are made.
  void update_all(Bytes bytes) { free(make(has_roots_ || copies_ ? bytes : 0, no_block)); }

  /// Returns the tick after its last.
  Tick finish() {
    if (const auto last = std::exchange(quotient_, {})) free(*last);
    return ++tick_;
  }

 private:
  std::size_t make(Bytes bytes, std::size_t block) {
    schedule_.lives.push_back({bytes, ++tick_, never, layer_, Role::workspace, block, {}, slot_, slot_});
    return schedule_.lives.size() - 1;
  }
  void free(std::size_t life) { schedule_.lives[life].freed = ++tick_; }

  Schedule& schedule_;
  bool has_roots_, copies_;
  LayerId layer_;
  Tick tick_;
  CallSlot slot_;
  std::optional<std::size_t> quotient_;
};

/// As PyTorch shares parameters out: the largest first, each to the rank that has the least. With another number of
/// ranks than were recorded, this rank takes the fullest share.
std::vector<std::size_t> own_share(const Schedule& schedule, const std::vector<std::size_t>& gradients, int ranks) {
  std::vector<std::size_t> by_size = gradients;
  std::ranges::stable_sort(by_size, std::greater(), [&](std::size_t i) { return schedule.lives[i].bytes; });
  using Load = std::pair<Bytes, int>;
  std::priority_queue<Load, std::vector<Load>, std::greater<>> loads;
  for (int rank = 0; rank < std::min<std::ptrdiff_t>(ranks, std::ssize(gradients)); ++rank) loads.emplace(0, rank);
  std::map<std::size_t, int> owners;
  Load fullest;
  for (const std::size_t gradient : by_size) {
    const Load load{loads.top().first + schedule.lives[gradient].bytes, owners[gradient] = loads.top().second};
    loads.pop();
    loads.push(load);
    if (load.first > fullest.first) fullest = load;
  }
  std::vector<std::size_t> own = gradients;
  const int rank = ranks == schedule.world_size ? schedule.rank : fullest.second;
  std::erase_if(own, [&](std::size_t gradient) { return owners[gradient] != rank; });
  return own;
}

class Update {
 public:
  Update(Schedule& schedule, const Schedule::Step& step)
      : schedule_(schedule),
        step_(step),
        call_(*updates_in(schedule, step).front()),
        gradients_(gradients_at(schedule, call_.entered)) {}

  /// Returns the share of the parameters that stays.
  double shard(int ranks) {
    std::map<LayerId, std::pair<double, double>> shares;  // own and all
    const auto bytes = [&](std::size_t i) { return static_cast<double>(schedule_.lives[i].bytes); };
    double own = 0, all = 0;
    for (const std::size_t i : gradients_) all += bytes(i), shares[schedule_.lives[i].layer].second += bytes(i);
    if (schedule_.is_python) gradients_ = own_share(schedule_, gradients_, ranks);
    const double each = schedule_.is_python ? 1 : 1.0 / ranks;
    for (const std::size_t i : gradients_)
      own += each * bytes(i), shares[schedule_.lives[i].layer].first += each * bytes(i);
    for (auto [i, end] = schedule_.born_in(step_.older, step_.ended); i < end; ++i) {
      Schedule::Life& life = schedule_.lives[i];
      if (life.role != Role::optimizer_state) continue;
      const auto share = shares.find(life.layer);
      life.bytes =
          std::llround(bytes(i) * (share == shares.end() ? 1.0 / ranks : share->second.first / share->second.second));
    }
    return own / all;
  }

  void scale_scratch(double factor) {
    for (auto [i, end] = schedule_.born_in(call_.entered, call_.exited); i < end; ++i) {
      Schedule::Life& life = schedule_.lives[i];
      if (life.role == Role::workspace) life.bytes = std::llround(static_cast<double>(life.bytes) * factor);
    }
  }

  void add_scratch(const Clue& optimizer, const std::string& kind) {
    // After the state that step 1 makes.
    Scratch scratch(schedule_, optimizer, call_.layer, call_.exited - (Tick{1} << tick_shift), call_.slot);
    Bytes all = 0;
    for (const std::size_t i : gradients_) {
      all += schedule_.lives[i].bytes;
      if (kind == single_step) scratch.update(schedule_.lives[i].bytes, schedule_.lives[i].block);
    }
    // It takes one group of parameters at a time.
    const double largest =
        static_cast<double>(optimizer.used_bytes) / static_cast<double>(std::max<Bytes>(1, optimizer.bytes));
    if (kind == foreach_step) scratch.update_all(std::llround(static_cast<double>(all) * std::min(1.0, largest)));
    scratch.finish();
  }

  /// Each layer's parameters are updated as its last backward ends, the smallest first.
  void move_into_backward(const Clue& optimizer) {
    std::map<LayerId, Tick> ends;
    for (const Schedule::Call& call : schedule_.entered_in(step_.began, call_.entered)) {
      if (call.phase == Phase::backward) ends[call.layer] = call.exited - (Tick{1} << tick_shift);
    }
    std::vector<Schedule::Life> moved;
    for (auto [i, end] = schedule_.born_in(call_.entered, call_.exited); i < end; ++i) {
      Schedule::Life& state = schedule_.lives[i];
      if (state.role != Role::optimizer_state || !ends.contains(state.layer)) continue;
      std::tie(moved.emplace_back(state).born, state.bytes) = std::pair(ends[state.layer] + 1, 0);
      moved.back().made_in = no_call;
    }
    std::ranges::copy(moved, std::back_inserter(schedule_.lives));
    std::ranges::reverse(gradients_);
    for (const std::size_t place : gradients_) {
      Schedule::Life gradient = schedule_.lives[place];
      if (!ends.contains(gradient.layer)) continue;
      Tick& tick = ends[gradient.layer];
      // One that was kept from step to step is now made in each.
      if (gradient.born < step_.began) std::tie(gradient.born, gradient.made_in) = std::pair(++tick, no_call);
      Scratch scratch(schedule_, optimizer, call_.layer, tick = std::max(tick + 1, gradient.born));
      scratch.update(gradient.bytes, gradient.block);
      gradient.free_at(tick = scratch.finish());
      schedule_.lives[place].bytes = 0;
      schedule_.lives.push_back(gradient);
    }
    for (auto [i, end] = schedule_.born_in(step_.older, step_.began); i < end; ++i) {
      if (schedule_.lives[i].role == Role::gradient) schedule_.lives[i].bytes = 0;
    }
  }

 private:
  Schedule& schedule_;
  const Schedule::Step& step_;
  const Schedule::Call& call_;
  std::vector<std::size_t> gradients_;
};

}  // namespace

std::string why_no_other_step(const Schedule& schedule, const std::string& kind) {
  if (std::string why = why_no_update(schedule); !why.empty()) return why;
  const std::optional<Clue>& optimizer = schedule.optimizer;
  if (!optimizer) return "the profile does not name its optimizer; record a PyTorch job with this release";
  if (optimizer->cause.empty())
    return "the optimizer is " + optimizer->name +
           ", and only those of Adam, AdamW and SGD without Nesterov's momentum are known, for dense real gradients";
  if (optimizer->cause == kind) return "the optimizer's step is " + kind + " already";
  return kind == step_in_backward ? why_not_in_backward(schedule, *optimizer) : "";
}

std::string why_no_sharding(const Schedule& schedule) {
  if (std::string why = why_no_update(schedule); !why.empty()) return why;
  if (schedule.optimizer && schedule.optimizer->place == "sharded") return "the optimizer's state is sharded already";
  if (std::ranges::count(schedule.lives, Role::optimizer_state, &Schedule::Life::role) == 0)
    return "the optimizer has no state";
  return {};
}

void change_optimizer(Schedule& schedule, const std::string& kind, int ranks) {
  if (kind.empty() && ranks <= 1) return;
  const Clue optimizer = schedule.optimizer.value_or(Clue{});
  for (const Schedule::Step& step : schedule.steps) {
    Update update(schedule, step);
    const double share = ranks > 1 ? update.shard(ranks) : 1;
    update.scale_scratch(optimizer.cause.empty() ? share : 0);
    if (kind == step_in_backward) {
      update.move_into_backward(optimizer);
    } else if (!optimizer.cause.empty()) {
      update.add_scratch(optimizer, kind.empty() ? optimizer.cause : kind);
    }
  }
}

}  // namespace layermem::planning
