// The lines and layout of LBANN's memory profiler, for people and scripts that search logs for them.
#include "analysis/blocks.hpp"
#include "analysis/deaths.hpp"
#include "render/text/document.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <utility>

namespace layermem::render {
namespace {

using absl::StrAppendFormat;

std::string mib(Bytes bytes) {
  const double value = static_cast<double>(bytes) / (1 << 20);
  std::string text = absl::StrFormat("%.6f", value);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text + " MiB";
}

std::optional<Bytes> first_mark(const SpaceFigures& space, std::string_view name) {
  const auto mark = std::ranges::find(space.marks, name, &Mark::name);
  return mark == space.marks.end() ? std::nullopt : std::optional(mark->live_bytes);
}

/// The stretch of the first step that ends at a mark of the training callback.
struct Stretch {
  const char* mark;
  const char* words;
  std::optional<Phase> phase{};
  const char* phase_word = "";
};

const std::array stretches{
    Stretch{"forward_begin", "between setup and first forward prop"},
    Stretch{"forward_end", "in first forward prop", Phase::forward, "forward"},
    Stretch{"backward_begin", "between first forward and backprop"},
    Stretch{"backward_end", "in first backprop", Phase::backward, "backprop"},
    Stretch{"optimizer_begin", "between backprop and optimizer step"},
    Stretch{"optimizer_end", "in first optimizer step", Phase::optimizer, "optimizer"},
    Stretch{"step_end", "between first optimizer step and step end"},
};

void add_first_step(std::string& text, const SpaceFigures& space) {
  std::optional<Bytes> before = first_mark(space, "setup_end");
  if (before) StrAppendFormat(&text, "MEM: Total actual memory usage after setup: %s.\n", mib(*before));
  for (const Stretch& stretch : stretches) {
    const std::optional<Bytes> after = first_mark(space, stretch.mark);
    if (!after) continue;
    Bytes rest = *after - before.value_or(0);
    before = after;
    if (rest <= 0) continue;
    StrAppendFormat(&text, "MEM: Allocated memory %s: %s.\n", stretch.words, mib(rest));
    if (!stretch.phase) continue;
    const Phase phase = *stretch.phase;
    text += "Breakdown:\n";
    for (const LayerFigures& layer : space.layers) {
      const Bytes growth = layer.phases[phase].first_step_growth_bytes;
      if (growth != 0) {
        StrAppendFormat(&text, "  Layer %s: %d bytes (%s)\n", printable(layer.name), growth, stretch.phase_word);
      }
      rest -= growth;
    }
    if (rest != 0) StrAppendFormat(&text, "  Unaccounted remainder: %d bytes\n", rest);
  }
}

std::string shapes_and_size(const TensorFigures& tensor) {
  return absl::StrFormat("%s (local shape%s: %s). Size: %s%s", absl::StrJoin(tensor.global_shape, " x "),
                         tensor.halo_bytes == 0 ? "" : " (with halo)", absl::StrJoin(tensor.stored_shape, " x "),
                         mib(tensor.bytes), tensor.measured ? "" : " (not measured)");
}

/// Lists a role's tensors, and then whatever they leave of the layer's most bytes in that role.
void add_role(std::string& text, const LayerFigures& layer, Role role) {
  constexpr std::array labels{"Weights",   "Gradients",     "Optimizer state", "Activations", "Error signals",
                              "Workspace", "Communication", "Other",           "Undecided",   "KV cache"};
  const char* label = labels.at(static_cast<std::size_t>(role));
  const auto described = std::ranges::count(layer.tensors, role, &TensorFigures::role);
  Bytes rest = layer.max[role];
  for (const TensorFigures& tensor : layer.tensors) {
    if (tensor.role != role) continue;
    const std::string name = printable(tensor.name);
    if (tensor.border_copy) {
      text += "      + non-distconv adapter: ";
    } else if (layer.name == "(detached)") {
      text += "    DETACHED weight " + name + ": ";
    } else {
      text += "    " + (described == 1 && role != Role::weight ? label : label + (" (" + name + ")")) + ": ";
    }
    text += (tensor.owner.empty() ? shapes_and_size(tensor) : "See " + printable(tensor.owner)) + "\n";
    if (tensor.measured && tensor.owner.empty()) rest -= tensor.bytes;
  }
  if (rest > 0) StrAppendFormat(&text, "    %s%s: %s\n", label, described == 0 ? "" : " (other)", mib(rest));
}

void add_layers(std::string& text, const SpaceFigures& space) {
  std::vector<const LayerFigures*> layers;
  for (const LayerFigures& layer : space.layers) {
    if (layer.max_bytes != 0 || !layer.tensors.empty()) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, std::greater(), [](const LayerFigures* layer) { return total(layer->max); });

  text += "MEM: Memory usage by layer (in descending order):\n";
  ByRole all;
  for (const LayerFigures* layer : layers) {
    StrAppendFormat(&text, "  %s%s:\n", printable(layer->name),
                    layer->type.empty() ? "" : " (" + printable(layer->type) + ")");
    for (const Role role :
         {Role::activation, Role::weight, Role::optimizer_state, Role::gradient, Role::activation_gradient,
          Role::workspace, Role::communication, Role::other, Role::undecided, Role::kv_cache}) {
      add_role(text, *layer, role);
      all[role] += layer->max[role];
    }
    StrAppendFormat(&text, "    Total: %s\n\n", mib(total(layer->max)));
  }
  const Bytes other = total(all) - all[Role::activation] - all[Role::weight] - all[Role::optimizer_state];
  StrAppendFormat(&text, "MEM: Total expected model memory: %s (weights: %s, optimizer state: %s, other: %s).\n",
                  mib(total(all)), mib(all[Role::weight]), mib(all[Role::optimizer_state]), mib(other));
}

void add_peak(std::string& text, const SpaceFigures& space) {
  StrAppendFormat(&text, "MEM: Peak memory usage: %s.\n", mib(space.peak_bytes));
  if (space.peak_at) StrAppendFormat(&text, "  Reached in %s.\n", printable(describe(*space.peak_at)));
  if (space.series.size() >= 3) StrAppendFormat(&text, "  In step 3: %s.\n", mib(space.series[2].peak_bytes));
  if (const auto& pools = space.pools) {
    StrAppendFormat(&text, "MEM: Memory pool: %s reserved, %s of it cached; at most %s reserved.\n",
                    mib(pools->reserved_bytes), mib(pools->cached_bytes), mib(pools->reserved_peak_bytes));
  }
}

/// Without sites, they would only repeat the layers.
void add_blocks(std::string& text, const RankFigures& rank, const SpaceFigures& space, const ReportOptions& options) {
  for (const analysis::ListOfRank& list : analysis::lists_of(rank)) {
    const auto has_site = [](const BlockFigures& entry) { return entry.made.site.has_value(); };
    if (list.space != &space || std::ranges::none_of(list.lists->sites, has_site)) continue;
    text += "MEM: " + printable(list.title) + ":\n";
    for (const analysis::BlockRow& row : analysis::largest_blocks(*list.lists, {}, options))
      text += "  " + printable(analysis::describe(row)) + "\n";
  }
  if (const Failure* failure = analysis::fatal_failure(rank); failure != nullptr && failure->space == space.name)
    text += "MEM: Could not get " + printable(analysis::request_words(*failure)) + ".\n";
}

}  // namespace

void write_lbann(const Summary& summary, const Output& out) {
  std::string text;
  std::map<std::pair<std::string, std::uint64_t>, std::vector<Bytes>> epochs;
  for_each_rank(summary.merged, [&](const analysis::WholeRank& whole) {
    const RankFigures& rank = whole.figures;
    for (const SpaceFigures& space : rank.spaces) {
      StrAppendFormat(&text, "MEM: Rank %d of %d, %s memory%s.\n", rank.rank, rank.world_size, space.name,
                      space.sources.empty() ? ": n/a, no source watched it" : "");
      if (space.sources.empty()) continue;
      add_first_step(text, space);
      add_layers(text, space);
      add_peak(text, space);
      add_blocks(text, rank, space, summary.merged.options);
      text += "\n";
      for (const Mark& mark : space.marks) {
        if (mark.name == "epoch_end") epochs[{space.name, mark.ordinal}].push_back(mark.live_bytes);
      }
    }
    out(std::exchange(text, {}));
  });
  for (const auto& [key, used] : epochs) {
    const analysis::Spread spread = analysis::spread_of(used);
    StrAppendFormat(&text, "MEM: Epoch %d %s memory usage statistics : %s mean, %s median, %s max, %s min\n",
                    key.second, key.first, mib(spread.mean), mib(spread.median), mib(spread.max), mib(spread.min));
  }
  for (const std::string& warning : summary.warnings) text += "MEM: Warning: " + printable(warning) + "\n";
  for (const auto& [kind, sentence, is_minor] : finding_list(summary).items) {
    text += "MEM: Finding (" + kind + "): " + printable(sentence) + "\n";
  }
  for (const auto& note : summary.notes) {
    text += "MEM: Note (" + note.label + "): " + printable(note.sentence) + "\n";
  }
  out(text);
}

}  // namespace layermem::render
