#include "import/stacks.hpp"

#include "model/layer_names.hpp"
#include "model/private_pools.hpp"

#include <absl/strings/str_cat.h>

#include <algorithm>

namespace layermem::importing {
namespace {

using Frames = std::span<const Frame* const>;

constexpr std::size_t most_call_sites = 4096, deepest_call_site = 32, most_snapshot_sites = 100'000;
constexpr std::size_t longest_stem = 48;

bool has_job(Frames frames, Frame::Job job) { return std::ranges::count(frames, job, &Frame::job) != 0; }

/// Whether the optimizer itself runs, and not a closure that it has called.
bool is_updating(Frames frames) {
  const auto found = std::ranges::find_if(
      frames, [](const Frame* frame) { return frame->job == Frame::optimizer || frame->job == Frame::closure; });
  return found != frames.end() && (*found)->job == Frame::optimizer;
}

/// A frame for each module that is running, the outermost first.
std::vector<const Frame*> forwards_in(Frames frames) {
  std::vector<const Frame*> forwards;
  for (auto each = frames.rbegin(); each != frames.rend() && (*each)->job != Frame::generated; ++each) {
    if ((*each)->job == Frame::forward && forwards.size() < deepest_call_site) forwards.push_back(*each);
    if ((*each)->job == Frame::resumed_forward && !forwards.empty()) forwards.back() = *each;
  }
  return forwards;
}

std::string stem_of(const Frame& frame) {
  const std::string_view stem = frame.stem().substr(0, longest_stem);
  return stem.empty() || stem.starts_with('(') ? "_" + std::string(stem) : std::string(stem);
}

}  // namespace

Stacks::Stacks() : stacks_(1), layers_{{outside, outside, outside_layer}} {
  for (const char* name :
       {before_trace_layer, "(weights)", "(backward)", "(optimizer)", private_pools_layer, cublas_layer})
    layer_in(outside, name);
}

StackId Stacks::add(Frames frames) {
  Stack stack{.site = site_of(frames)};
  stack.has_python = std::ranges::any_of(frames, [](const Frame* frame) { return frame->code != Frame::native; });
  stack.is_for_cublas = has_job(frames, Frame::cublas_workspace);
  const auto recompute = std::ranges::find(frames, Frame::recompute, &Frame::job);
  if (recompute != frames.end() || has_job(frames, Frame::backward)) {
    stack.calls.push_back({backward, Phase::backward});
    if (recompute != frames.end()) {
      // The first form of checkpointing also runs a backward from that frame.
      const Frames inside(frames.begin(), recompute);
      if (!has_job(inside, Frame::backward)) add_forwards(stack, inside, Phase::recompute);
    }
  } else {
    add_forwards(stack, frames, Phase::forward);
    if (stack.calls.empty() && is_updating(frames)) stack.calls.push_back({optimizer, Phase::optimizer});
    stack.makes_weights = stack.calls.empty() && has_job(frames, Frame::weights);
  }
  const Call last = stack.calls.empty() ? Call{} : stack.calls.back();
  const auto [known, is_new] = stack_ids_.try_emplace(
      {last.layer, last.phase, stack.site, stack.has_python, stack.makes_weights, stack.is_for_cublas},
      static_cast<StackId>(stacks_.size()));
  if (is_new) stacks_.push_back(std::move(stack));
  return known->second;
}

/// A root is named after its file. Any other is named after the line that called it, and after its file if that is not
/// its caller's: `gpt.line80.linear@31`. Its type is that line too, so that it is folded with no other.
void Stacks::add_forwards(Stack& stack, Frames frames, Phase phase) {
  LayerId layer = outside;
  const Frame* caller = nullptr;
  for (const Frame* frame : forwards_in(frames)) {
    std::string label = stem_of(*frame), type;
    if (caller != nullptr) {
      label = absl::StrCat(frame->site.file == caller->site.file ? "line" : label + "@", caller->site.line);
      type = absl::StrCat(stem_of(*caller), ".py:", caller->site.line);
    } else if (phase == Phase::recompute) {
      label += " recomputed";
    }
    std::ranges::replace(label, '.', '_');
    const LayerId child = layer_in(layer, std::move(label), type);
    if (child == layer) return;
    layer = child;
    caller = frame;
    stack.calls.push_back({layer, phase});
  }
}

/// At the limit it gives the parent.
LayerId Stacks::layer_in(LayerId parent, std::string label, const std::string& type) {
  const std::string name = parent == outside ? std::move(label) : layers_[parent].name + "." + label;
  if (const auto known = layer_ids_.find(name); known != layer_ids_.end()) return known->second;
  if (layers_.size() > most_call_sites) {
    has_too_many_ = true;
    return parent;
  }
  layers_.push_back({static_cast<LayerId>(layers_.size()), parent, name, type});
  return layer_ids_[name] = layers_.back().id;
}

SiteId Stacks::site_of(Frames frames) {
  const Frame *site = nullptr, *own_site = nullptr, *script = nullptr, *maker = nullptr;
  for (const Frame* frame : frames) {
    if (site == nullptr && frame->code >= Frame::installed) site = frame;
    if (frame->code == Frame::own) script = frame;
    if (own_site == nullptr) own_site = script;
    if (frame->job == Frame::aten_operator || frame->job == Frame::backward_node) maker = frame;
  }
  if (program_.empty() && script != nullptr && script->site.function == "<module>")
    program_ = script->site.file.substr(script->site.file.rfind('/') + 1);
  if (site == nullptr && maker == nullptr) return {};

  Provenance made{.operator_name = maker == nullptr ? "" : maker->site.function};
  if (site != nullptr) made.site = site->site;
  if (own_site != nullptr) made.own_site = own_site->site;
  std::string key = wire::encode(made);
  if (const auto known = site_ids_.find(key); known != site_ids_.end()) return known->second;
  if (sites_.size() == most_snapshot_sites) {
    has_too_many_ = true;
    return {};
  }
  sites_.push_back(std::move(made));
  return site_ids_[std::move(key)] = static_cast<SiteId>(sites_.size());
}

}  // namespace layermem::importing
