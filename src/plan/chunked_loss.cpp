#include "plan/chunked_loss.hpp"

#include <absl/strings/match.h>

#include <algorithm>

namespace layermem::planning {
namespace {

bool is_any_of(const std::string& name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) != 0;
}

/// The logits may be of a narrower type, or longer by a token.
bool is_like_logits(const Schedule::Life& life, Bytes logits) {
  return life.role > Role::optimizer_state && life.role != Role::communication && life.bytes >= logits / 10 * 9;
}

/// The latest linear layer before `wide` whose output is of about that size.
std::optional<LossPass> head_before(const Schedule& schedule, std::size_t wide) {
  const Schedule::Life& made = schedule.lives[wide];
  const std::span calls = schedule.entered_in(schedule.step_at(made.born).began, made.born);
  for (auto call = calls.rbegin(); call != calls.rend() && call->phase == Phase::forward; ++call) {
    if (call->outputs.size() != 1 || !absl::StrContains(schedule.layers[call->layer].type, "Linear")) continue;
    const Bytes bytes = schedule.lives[call->outputs.front()].bytes;
    if (call->exited > made.born || bytes < made.bytes / 20 * 9 || bytes > made.bytes / 10 * 11) break;
    return LossPass{static_cast<std::size_t>(&*call - schedule.calls.data()), call->outputs.front(), wide};
  }
  return std::nullopt;
}

bool is_of_cross_entropy(const std::string& name) {
  return is_any_of(name, {"aten::to", "aten::contiguous", "aten::reshape", "aten::flatten", "aten::cross_entropy_loss",
                          "aten::log_softmax"});
}

/// Empty if, until the backward, nothing but a cross entropy is seen to use the logits.
std::string why_not_plain(const Schedule& schedule, const LossPass& pass, Tick backward) {
  const Schedule::Call& head = schedule.calls[pass.head];
  const auto is_gathered = [&](const Schedule::Life& life) {
    const auto is_within = [&](Tick tick) { return head.entered < tick && tick < head.exited; };
    return life.role == Role::communication && (is_within(life.born) || is_within(life.freed));
  };
  if (std::ranges::any_of(schedule.lives, is_gathered))
    return "the last layer's weight is gathered only for its own call";
  bool has_labels = false;
  for (auto [i, end] = schedule.born_in(head.exited, backward); i < end; ++i) {
    const std::string name = schedule.provenance_of(schedule.lives[i]).operator_name;
    has_labels |= name == "aten::cross_entropy_loss" || name.starts_with("aten::nll_loss");
    if (is_any_of(name, {"aten::argmax", "aten::topk"}) ||
        (is_like_logits(schedule.lives[i], schedule.lives[pass.logits].bytes) && !is_of_cross_entropy(name))) {
      return name + " uses the logits too";
    }
  }
  return has_labels ? "" : "the loss is not a cross entropy";
}

/// Returns why it has none that can be chunked.
std::string find_backward(const Schedule& schedule, LossPass& pass) {
  const Schedule::Call& head = schedule.calls[pass.head];
  const Schedule::Life& wide = schedule.lives[pass.wide];
  const Bytes logits = schedule.lives[pass.logits].bytes;
  const std::span later = schedule.entered_in(wide.born, schedule.step_at(wide.born).ended);
  const auto is_backward = [](const Schedule::Call& call) { return call.phase == Phase::backward; };
  const auto first = std::ranges::find_if(later, is_backward);
  const auto own = std::ranges::find_if(
      first, later.end(), [&](const Schedule::Call& call) { return is_backward(call) && call.layer == head.layer; });
  if (own == later.end() || schedule.calls[wide.freed_during].phase != Phase::backward || wide.freed > own->entered)
    return "no backward follows the loss";
  if (std::string why = why_not_plain(schedule, pass, first->entered); !why.empty()) return why;
  pass.first_node = schedule.node_at(first->entered);
  pass.end = own->exited;
  for (auto [i, end] = schedule.born_in(own->entered, own->exited); i < end; ++i) {
    const Schedule::Life& life = schedule.lives[i];
    if (life.role == Role::gradient) pass.weight_gradient = std::max(pass.weight_gradient, life.bytes);
    if (life.role == Role::activation_gradient && life.freed > own->exited) pass.input_gradient = life.bytes;
  }
  return pass.input_gradient * 2 > logits ? "the logits are not much larger than the last layer's input" : "";
}

/// Adds blocks that follow each other after one node.
class Burst {
 public:
  Burst(Schedule& schedule, const LossPass& pass)
      : schedule_(schedule), like_(schedule.lives[pass.logits]), tick_(pass.first_node.tick + 1) {}

  std::size_t make(Bytes bytes, Role role) {
    schedule_.lives.push_back(
        {bytes, ++tick_, never, like_.layer, role, like_.block, like_.site, schedule_.spare_slot});
    return schedule_.lives.size() - 1;
  }
  void free(std::size_t life) { schedule_.lives[life].free_at(++tick_); }
  /// Makes a block from another, which is then freed.
  std::size_t replace(std::size_t life, Bytes bytes, Role role) {
    const std::size_t made = make(bytes, role);
    free(life);
    return made;
  }
  [[nodiscard]] Tick end() const { return tick_ + 1; }

 private:
  Schedule& schedule_;
  Schedule::Life like_;
  Tick tick_;
};

/// The backward of all the chunks. The head's recorded backward then makes the gradients that stay.
void add_chunks(Schedule& schedule, const LossPass& pass, int chunks, Bytes cast) {
  const Bytes narrow = schedule.lives[pass.logits].bytes / chunks;
  const Bytes wide = schedule.lives[pass.wide].bytes > narrow * chunks / 2 * 3 ? 2 * narrow : narrow;
  const Bytes share = cast != 0 && pass.weight_gradient != 0 ? cast : pass.weight_gradient;
  Burst burst(schedule, pass);
  std::vector<std::size_t> kept, states(chunks);
  for (std::size_t& state : states) state = burst.make(schedule.checkpoint_bytes(), Role::activation);
  std::size_t sum = 0;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    const std::size_t weights = burst.make(cast, Role::weight);
    std::size_t life = burst.make(narrow, Role::activation);
    if (wide != narrow) life = burst.replace(life, wide, Role::activation);
    const std::size_t log_softmax = burst.replace(life, wide, Role::activation);
    life = burst.replace(burst.make(wide, Role::activation_gradient), wide, Role::activation_gradient);
    burst.free(log_softmax);
    if (wide != narrow) life = burst.replace(life, narrow, Role::activation_gradient);
    kept.push_back(burst.make(pass.input_gradient / chunks, Role::activation_gradient));
    life = burst.replace(life, share, Role::gradient);
    burst.free(weights);
    burst.free(states[chunk]);
    // The first share is a view, to which autograd does not add in place.
    if (chunk == 1) sum = burst.replace(sum, share, Role::gradient);
    chunk == 0 ? void(sum = life) : burst.free(life);
  }
  kept.push_back(sum);
  kept.push_back(burst.make(pass.input_gradient, Role::activation_gradient));
  for (const std::size_t life : kept) burst.free(life);
  schedule.add_recomputation(schedule.calls[pass.head].layer, pass.first_node, burst.end());
}

/// A tied weight's other share was added to the head's in a third block. It is added to the chunks' sum in place.
void add_in_place(Schedule& schedule, const LossPass& pass) {
  for (auto [i, end] = schedule.born_in(pass.first_node.tick, pass.end); i < end; ++i) {
    Schedule::Life& share = schedule.lives[i];
    if (share.role != Role::gradient || share.bytes != pass.weight_gradient || share.freed < pass.end ||
        schedule.calls[share.freed_during].phase != Phase::backward) {
      continue;
    }
    const auto [first, last] = schedule.born_in(schedule.node_at(share.freed).tick, share.freed);
    const auto is_alike = [&](const Schedule::Life& life) { return life.bytes == share.bytes; };
    const std::span made = std::span(schedule.lives).first(last).subspan(first);
    if (std::ranges::count_if(made, is_alike) < 2 || !is_alike(made.back())) continue;
    share.free_at(made.back().freed);
    made.back().bytes = 0;
  }
}

/// Without gradients the logits are made whole, and only their loss has chunks.
void chunk_evaluations(Schedule& schedule, const Losses& losses, int chunks) {
  const LayerId layer = schedule.calls[losses.passes.front().head].layer;
  for (std::size_t place = 1; place < schedule.calls.size(); ++place) {
    const Schedule::Call& head = schedule.calls[place];
    if (head.layer != layer || head.outputs.size() != 1 ||
        std::ranges::count(losses.passes, place, &LossPass::head) != 0)
      continue;
    const Schedule::Life logits = schedule.lives[head.outputs.front()];
    for (auto [i, end] = schedule.born_in(head.exited, std::min(logits.freed, schedule.step_at(head.exited).ended));
         i < end; ++i) {
      Schedule::Life& life = schedule.lives[i];
      if (life.layer == layer) break;
      if (is_like_logits(life, logits.bytes) && is_of_cross_entropy(schedule.provenance_of(life).operator_name))
        life.bytes /= chunks;
    }
  }
}

}  // namespace

Losses losses_of(const Schedule& schedule) {
  Losses losses{{}, "the profile has no cross entropy of a linear layer's output, outside compiled graphs"};
  if (schedule.keeps_graph) return {{}, graph_is_kept};
  if (std::ranges::none_of(schedule.lives, [](const Schedule::Life& life) { return life.site != 0; }) ||
      std::ranges::none_of(schedule.calls, &Schedule::Call::has_outputs)) {
    return {{}, "the profile does not have PyTorch's operators; record it with this release, and without --no-sites"};
  }
  for (const Schedule::Step& step : schedule.steps) {
    std::map<SiteId, bool> is_of_loss;
    for (auto [i, end] = schedule.born_in(step.began, step.ended); i < end; ++i) {
      const Schedule::Life& life = schedule.lives[i];
      const auto [known, is_new] = is_of_loss.try_emplace(life.site);
      if (is_new)
        known->second =
            is_any_of(step.sites->at(life.site).operator_name, {"aten::cross_entropy_loss", "aten::log_softmax"});
      if (!known->second || schedule.calls[life.freed_during].phase != Phase::backward) continue;
      const std::span before = schedule.entered_in(step.began, life.born);
      if (!before.empty() && before.back().phase != Phase::forward)
        return {{}, "the loss is recomputed already, as it is where it has chunks"};
      std::optional<LossPass> pass = head_before(schedule, i);
      if (!pass || (!losses.passes.empty() && losses.passes.back().head == pass->head)) continue;
      if (std::string why = find_backward(schedule, *pass); !why.empty()) return {{}, std::move(why)};
      losses.passes.push_back(*pass);
    }
  }
  for (const LossPass& pass : losses.passes) {
    const LayerId head = schedule.calls[pass.head].layer;
    if (head != schedule.calls[losses.passes.front().head].layer) return {{}, "the step has several heads with a loss"};
  }
  return losses;
}

std::vector<LayerId> around_head(const Schedule& schedule, const Losses& losses) {
  std::vector<LayerId> layers;
  for (std::size_t call = losses.passes.empty() ? 0 : losses.passes.front().head; call != 0;
       call = schedule.calls[call].parent)
    layers.push_back(schedule.calls[call].layer);
  return layers;
}

int useful_chunks(const Schedule& schedule, const Losses& losses) {
  constexpr int most = 32;
  const LossPass& pass = losses.passes.back();
  int chunks = 2;
  while (chunks < most && 3 * schedule.lives[pass.wide].bytes / chunks > 2 * pass.weight_gradient) chunks *= 2;
  return chunks;
}

void chunk_loss(Schedule& schedule, const Losses& losses, int chunks) {
  chunk_evaluations(schedule, losses, chunks);
  for (const LossPass& pass : losses.passes) {
    const Schedule::Call& head = schedule.calls[pass.head];
    const Schedule::Life logits = schedule.lives[pass.logits];
    Bytes cast = 0, hidden = 0;
    for (auto [i, end] = schedule.born_in(head.entered, head.exited); i < end; ++i) {
      Schedule::Life& life = schedule.lives[i];
      if (life.role == Role::weight) cast = std::max(cast, life.bytes);
      if (life.role != Role::communication && life.freed > pass.first_node.tick && i != pass.logits)
        life.free_at(pass.first_node.tick);
    }
    add_chunks(schedule, pass, chunks, cast);
    add_in_place(schedule, pass);
    // The model returns the head's input in place of the logits.
    for (const std::size_t input : head.inputs) {
      Schedule::Life& life = schedule.lives[input];
      hidden += life.bytes;
      if (life.freed < std::max(logits.freed, pass.first_node.tick + (Tick{1} << tick_shift)))
        life.free_at(std::max(logits.freed, pass.first_node.tick + (Tick{1} << tick_shift)));
    }
    for (auto [i, end] = schedule.born_in(head.entered, pass.end); i < end; ++i) {
      if (is_like_logits(schedule.lives[i], logits.bytes)) schedule.lives[i].bytes = 0;
    }
    const Schedule::Step& step = schedule.step_at(head.entered);
    for (auto [i, end] = schedule.born_in(step.older, step.began); i < end; ++i) {
      Schedule::Life& older = schedule.lives[i];
      if (older.layer == logits.layer && older.role == logits.role && older.bytes > hidden) older.bytes = hidden;
    }
  }
}

}  // namespace layermem::planning
