#include "analysis/layers.hpp"

#include "model/layer_names.hpp"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>

#include <algorithm>
#include <utility>

namespace layermem::analysis {
namespace {

bool is_idle(const LayerFigures& layer) {
  return layer.max_bytes == 0 && layer.tensors.empty() &&
         std::ranges::all_of(layer.phases.values, [](const PhaseFigures& phase) { return phase.calls == 0; });
}

void absorb(LayerFigures& ancestor, LayerFigures&& layer) {
  // Maxima fall at different moments and cannot be added, so the ledger has kept the subtree's.
  ancestor.max = ancestor.subtree_max;
  ancestor.max_bytes = ancestor.subtree_max_bytes;
  for (const Role role : roles) {
    ancestor.at_peak[role] += layer.at_peak[role];
    ancestor.live[role] += layer.live[role];
  }
  for (const Phase phase : phases) {
    PhaseFigures& into = ancestor.phases[phase];
    const PhaseFigures& from = layer.phases[phase];
    into.calls += from.calls;
    into.workspace_bytes = std::max(into.workspace_bytes, from.workspace_bytes);
    into.retained_bytes = std::max(into.retained_bytes, from.retained_bytes);
    into.rise_bytes = std::max(into.rise_bytes, from.rise_bytes);
    into.first_step_growth_bytes += from.first_step_growth_bytes;
  }
  for (TensorFigures& tensor : layer.tensors) {
    tensor.name = layer.name.substr(ancestor.name.size() + 1) + " " + tensor.name;
    ancestor.tensors.push_back(std::move(tensor));
  }
}

/// Only letters, and no plural, so that `act. grads`, `act-grads` and `Act_Grad` are one word.
std::string word_of(std::string_view text) {
  std::string word;
  for (const char c : text) {
    if (absl::ascii_isalpha(c)) word += absl::ascii_tolower(c);
  }
  if (word.ends_with('s')) word.pop_back();
  return word;
}

}  // namespace

std::vector<LayerFigures> listed_layers(std::vector<LayerFigures> layers, int depth) {
  if (depth > 0) {
    // An ancestor always comes before its descendants.
    absl::flat_hash_map<std::string, LayerFigures*> ancestors;
    for (LayerFigures& layer : layers) {
      LayerFigures* ancestor = ancestors.try_emplace(std::string(ancestor_at(layer.name, depth)), &layer).first->second;
      if (ancestor != &layer && ancestor->name.size() < layer.name.size()) absorb(*ancestor, std::exchange(layer, {}));
    }
  }
  std::erase_if(layers, is_idle);
  return layers;
}

std::vector<Holding> listed_holders(std::vector<Holding> holders, int depth) {
  if (depth == 0) return holders;
  std::vector<Holding> listed;
  for (const Holding& holder : holders) {
    const std::string name(ancestor_at(holder.layer, depth));
    auto ancestor = std::ranges::find(listed, name, &Holding::layer);
    if (ancestor == listed.end()) ancestor = listed.insert(ancestor, {name, "", {}});
    if (name == holder.layer) ancestor->type = holder.type;
    for (const Role role : roles) ancestor->bytes[role] += holder.bytes[role];
  }
  std::ranges::stable_sort(listed, std::greater(), [](const Holding& holder) { return total(holder.bytes); });
  return listed;
}

Bytes recomputed_bytes(const SpaceFigures& space) {
  Bytes bytes = 0;
  for (const LayerFigures& layer : space.layers) {
    const PhaseFigures& phase = layer.phases[Phase::recompute];
    bytes += std::min(layer.max_bytes, std::max(phase.retained_bytes, phase.workspace_bytes));
  }
  return bytes;
}

Bytes kv_cache_bytes_per_token(const LayerFigures& layer) {
  Bytes bytes = 0;
  for (const TensorFigures& tensor : layer.tensors) {
    const std::vector<std::int64_t>& shape = tensor.stored_shape;
    if (tensor.role != Role::kv_cache || shape.size() < 3 || shape.front() <= 0 || shape.end()[-2] <= 0) continue;
    bytes += tensor.bytes / shape.front() / shape.end()[-2];
  }
  return bytes;
}

std::size_t shown_rows(std::size_t count, const ReportOptions& options) {
  return options.top == 0 ? count : std::min(count, static_cast<std::size_t>(options.top));
}

const char* heading_of(Role role) {
  constexpr std::array headings{"weights",   "grads", "optimizer", "activations", "act. grads",
                                "workspace", "comm",  "other",     "undecided",   "KV cache"};
  return headings.at(static_cast<std::size_t>(role));
}

Order Order::parse(const std::string& column) {
  const std::string word = word_of(column);
  if (column.empty() || word == "total") return {};
  if (word == "name" || word == "layer") return {by_name};
  if (word == "model") return {by_model};
  for (const Role role : roles) {
    if (word == word_of(name_of(role)) || word == word_of(heading_of(role))) return {by_role, role};
  }
  throw Error("--sort: there is no column '" + column + "'; use total, name, model, or a role such as workspace");
}

bool Order::before(const LayerFigures& a, const LayerFigures& b, bool at_peak) const {
  const auto bytes = [&](const LayerFigures& layer) {
    const Bytes all = at_peak ? total(layer.at_peak) : layer.max_bytes;
    return std::pair(kind == by_role ? (at_peak ? layer.at_peak : layer.max)[role] : 0, all);
  };
  if (kind == by_name) return a.name < b.name;
  return kind != by_model && bytes(a) > bytes(b);
}

}  // namespace layermem::analysis
