// Each change in words and in code, and the order in which to make them.
#include "model/layer_names.hpp"
#include "plan/advisor.hpp"
#include "plan/checkpoints.hpp"
#include "plan/chunked_loss.hpp"
#include "plan/optimizers.hpp"
#include "plan/patterns.hpp"
#include "support/text.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/substitute.h>

#include <algorithm>

namespace layermem::planning {
namespace {

constexpr const char* checkpoint_code = R"py(for name in [$1]:
    layer = $2.get_submodule(name)  # `$2` is the $0
    layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
)py";

constexpr const char* no_cache_code =
    R"py(for layer in $0.modules():  # a second forward would fill the cache twice, so never pass use_cache=True
    if hasattr(getattr(layer, "config", None), "use_cache"):
        layer.config.use_cache = False
)py";

constexpr const char* chunk_code = R"py(import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

# While gradients are on, the model returns hidden states in place of logits.
head = model.get_submodule($1)  # `model` is the $0
project, head.forward = head.forward, lambda hidden: hidden if torch.is_grad_enabled() else project(hidden)

def chunked_loss(output, labels, count=None):
    def part(rows, targets):  # give cross_entropy any other arguments that you use
        return F.cross_entropy((project(rows) if torch.is_grad_enabled() else rows)$3, targets, reduction="sum")
    chunks = zip(output.flatten(0, -2).chunk($2), labels.flatten().chunk($2))
    total = sum(checkpoint(part, *chunk, use_reentrant=False).float() for chunk in chunks)
    return total / ((labels != -100).sum() if count is None else count)

)py";

constexpr const char* causal_loss_code =
    R"py(def causal_loss(logits, labels, vocab_size=None, num_items_in_batch=None, shift_labels=None, **_):
    targets = F.pad(labels[..., 1:], (0, 1), value=-100) if shift_labels is None else shift_labels
    return chunked_loss(logits, targets, num_items_in_batch)

$0.loss_function = causal_loss
)py";

constexpr const char* step_code = R"py(for group in optimizer.param_groups:  # before its first step
    group.update(fused=$0, foreach=$1)
)py";

constexpr const char* in_backward_code = R"py(from functools import partial

# No gradient is left after backward, so nothing can clip, scale or log them.
inner = type(optimizer)(optimizer.param_groups)

def step_now(index, parameter):
    inner.state = optimizer.state
    inner.param_groups = [{**optimizer.param_groups[index], "params": [parameter], "fused": False, "foreach": False}]
    inner.step()
    parameter.grad = None

for index, group in enumerate(optimizer.param_groups):
    for parameter in (each for each in group["params"] if each.requires_grad):
        parameter.register_post_accumulate_grad_hook(partial(step_now, index))
)py";

constexpr const char* shard_code = R"py(from torch.distributed.optim import ZeroRedundancyOptimizer

optimizer = ZeroRedundancyOptimizer(optimizer.param_groups, type(optimizer))  # before its first step
)py";

std::string root_of(const std::string& name) { return std::string(ancestor_at(name, 1)); }
std::string below_root(const std::string& name) { return name.substr(std::min(name.size(), root_of(name).size() + 1)); }

std::string literal(const std::string& text) {
  return printable(text) == text ? '"' + absl::Utf8SafeCEscape(text) + '"'
                                 : "b\"" + absl::CEscape(text) + "\".decode()";
}

std::string code_of_checkpoints(std::span<const std::string> layers, bool has_cache) {
  std::map<std::string, std::vector<std::string>> by_root;
  for (const std::string& layer : layers) by_root[root_of(layer)].push_back(below_root(layer));
  std::string code = "from functools import partial\nfrom torch.utils.checkpoint import checkpoint\n\n";
  for (int number = 0; const auto& [root, names] : by_root) {
    const std::string model = by_root.size() == 1 ? "model" : "model" + std::to_string(++number);
    if (has_cache) code += absl::Substitute(no_cache_code, model);
    const std::string list = absl::StrJoin(ranges_of(names), ", ", [](std::string* text, const NameRange& range) {
      *text += range.is_one()
                   ? literal(range.before)
                   : absl::StrFormat("*(f%s for i in range(%d, %d))", literal(range.before + "{i}" + range.after),
                                     range.first, range.last + 1);
    });
    code += absl::Substitute(checkpoint_code, printable(root), list, model);
  }
  return code;
}

std::string about_share(const std::optional<double>& share) {
  if (!share) return "";
  return *share < 0.005 ? ", under 1% of a step"
                        : absl::StrFormat(", about %.0f%% of a step", std::max(1.0, 100 * *share));
}

Advice advice_on_checkpoints(std::span<const Subject> subjects, const WhatIfs& what_ifs) {
  Advice advice{checkpoint_kind};
  std::set<std::string> seen;
  bool has_cache = false;
  for (const Subject& subject : subjects) {
    const Schedule& schedule = subject.schedule;
    const Cuts cuts(schedule);
    std::optional<double> share;
    for (const LayerId layer : layers_matching(schedule, what_ifs.checkpoint)) {
      if (seen.insert(schedule.layers[layer].name).second) advice.layers.push_back(schedule.layers[layer].name);
      if (const std::optional<double> own = cuts.time_share(layer)) share = share.value_or(0) + *own;
    }
    advice.extra_time_share = std::max(advice.extra_time_share, share);
    has_cache |= schedule.has_cache;
  }
  constexpr std::size_t longest_list = 40;
  const std::string root = advice.layers.empty() ? "" : root_of(advice.layers.front());
  std::vector<std::string> names;
  for (const NameRange& range : ranges_of(advice.layers)) {
    const std::string name = range.pattern();
    names.push_back(root_of(name) == root && name != root && absl::ascii_isalpha(below_root(name)[0]) ? below_root(name)
                                                                                                      : name);
  }
  const std::string list = absl::StrJoin(names, ", ");
  const bool is_short = names.size() <= 1 || list.size() <= longest_list;
  advice.title =
      "Checkpoint " +
      (is_short ? list : counted(advice.layers.size(), "layer") + ", from " + below_root(advice.layers.front()));
  advice.cost =
      (advice.layers.size() == 1 ? "its forward again" : "their forwards again") + about_share(advice.extra_time_share);
  advice.how = code_of_checkpoints(advice.layers, has_cache);
  return advice;
}

/// Transformers' causal models have a loss that can be replaced. Any other needs an edit.
void add_call_of_loss(const Schedule& schedule, const LossPass& pass, Advice& advice) {
  const Provenance made = schedule.provenance_of(schedule.lives[pass.wide]);
  const Site site = made.site.value_or(Site{}), own = made.own_site.value_or(site);
  const std::string owner(parent_of(advice.layers.front()));
  const auto is_causal = [&](const Schedule::Layer& layer) {
    return layer.name == owner &&
           (absl::StrContains(layer.type, "CausalLM") || absl::StrContains(layer.type, "LMHead"));
  };
  if (site.file.ends_with("transformers/loss/loss_utils.py") && std::ranges::any_of(schedule.layers, is_causal)) {
    advice.how +=
        absl::Substitute(causal_loss_code,
                         owner == root_of(owner) ? "model" : "model.get_submodule(" + literal(below_root(owner)) + ")");
    return;
  }
  const std::string line =
      own.line == 0 ? "the loss"
                    : absl::StrFormat("%s:%d", printable(own.file.substr(own.file.rfind('/') + 1)), own.line);
  advice.cost += "; an edit at " + line;
  advice.how +=
      "# You must also edit " + line +
      (own.file == site.file ? ": call chunked_loss(the model's output, labels) in place of the cross entropy.\n"
                             : ": give the model no labels, and call chunked_loss(its logits, the targets).\n");
}

Advice advice_on_loss(std::span<const Subject> subjects, int chunks) {
  Advice advice{chunk_kind, absl::StrFormat("Compute the loss in %d chunks", chunks)};
  for (const Subject& subject : subjects) {
    const Schedule& schedule = subject.schedule;
    const Losses losses = losses_of(schedule);
    if (losses.passes.empty()) continue;
    const LossPass& pass = losses.passes.back();
    const LayerId head = schedule.calls[pass.head].layer;
    const std::string& name = advice.layers.emplace_back(schedule.layers[head].name);
    advice.extra_time_share = Cuts(schedule).time_share(head);
    advice.cost =
        "the forward of " + name.substr(name.rfind('.') + 1) + " again" + about_share(advice.extra_time_share);
    const bool widens = schedule.lives[pass.wide].bytes > schedule.lives[pass.logits].bytes / 2 * 3;
    advice.how = absl::Substitute(chunk_code, printable(root_of(name)), literal(below_root(name)), chunks,
                                  widens ? ".float()" : "");
    add_call_of_loss(schedule, pass, advice);
    break;
  }
  return advice;
}

Advice advice_on_step(const Schedule& schedule, const std::string& kind) {
  const std::string name = schedule.optimizer ? schedule.optimizer->name : "the optimizer";
  if (kind == step_in_backward) {
    return {.kind = step_kind,
            .title = "Step " + name + " in backward",
            .cost = "a step for each parameter; no clipping",
            .how = in_backward_code};
  }
  const bool is_fused = kind == fused_step, is_single = kind == single_step;
  return {.kind = step_kind,
          .title = is_fused ? "Use fused " + name : "Use " + name + " with foreach=" + (is_single ? "False" : "True"),
          .extra_time_share = is_single ? std::nullopt : std::optional(0.0),
          .cost = is_single ? "more kernels in its step" : "nothing",
          .how = absl::Substitute(step_code, is_fused ? "True" : "False", is_fused || is_single ? "False" : "True")};
}

/// One kind of change, and how to add it to others.
struct Part {
  Advice advice;
  std::function<void(WhatIfs&)> add_to;
};

std::vector<Part> parts_of_changes(std::span<const Subject> subjects, const WhatIfs& all) {
  std::vector<Part> parts;
  if (all.chunk_loss)
    parts.push_back(
        {advice_on_loss(subjects, *all.chunk_loss), [&](WhatIfs& some) { some.chunk_loss = all.chunk_loss; }});
  if (!all.checkpoint.empty())
    parts.push_back({advice_on_checkpoints(subjects, all), [&](WhatIfs& some) { some.checkpoint = all.checkpoint; }});
  if (all.optimizer_step) {
    parts.push_back({advice_on_step(subjects.front().schedule, *all.optimizer_step),
                     [&](WhatIfs& some) { some.optimizer_step = all.optimizer_step; }});
  }
  if (all.shard_optimizer) {
    parts.push_back({{.kind = shard_kind,
                      .title = absl::StrFormat("Shard the optimizer's state over %d ranks", *all.shard_optimizer),
                      .cost = "a broadcast of the weights in each step",
                      .how = shard_code},
                     [&](WhatIfs& some) { some.shard_optimizer = all.shard_optimizer; }});
  }
  return parts;
}

}  // namespace

analysis::AdviceList listed_changes(std::span<const Subject> subjects, const WhatIfs& what_ifs) {
  const Subject& worst = *std::ranges::max_element(subjects, {}, &Subject::peak);
  analysis::AdviceList list{{}, worst.peak, worst.schedule.rank, worst.schedule.space};
  std::vector<Part> parts = parts_of_changes(subjects, what_ifs);
  WhatIfs so_far;
  for (Bytes before = worst.peak; !parts.empty();) {
    for (Part& part : parts) {
      WhatIfs with = so_far;
      part.add_to(with);
      Bytes peak = 0;
      for (const Subject& subject : subjects) peak = std::max(peak, peak_of(changed(subject.schedule, with)));
      std::tie(part.advice.peak_bytes, part.advice.saves_bytes) = std::pair(peak, before - peak);
    }
    const auto best = std::ranges::min_element(parts, {}, [](const Part& part) { return part.advice.peak_bytes; });
    best->add_to(so_far);
    before = best->advice.peak_bytes;
    if (!worst.schedule.is_python) best->advice.how.clear();
    list.entries.push_back(std::move(best->advice));
    parts.erase(best);
  }
  return list;
}

}  // namespace layermem::planning
