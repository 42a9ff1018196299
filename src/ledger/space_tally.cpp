#include "ledger/space_tally.hpp"

#include "ledger/series.hpp"
#include "model/layer_names.hpp"

#include <utility>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_series_entries = 1024;
constexpr std::size_t most_marks = 4096, most_marks_of_a_name = 256;

void join(StepFigures& earlier, const StepFigures& later) {
  earlier.count += later.count;
  earlier.peak_bytes = std::max(earlier.peak_bytes, later.peak_bytes);
  earlier.live_bytes = later.live_bytes;
}

}  // namespace

[[gnu::cold]] SpaceTally::SpaceTally(SpaceFigures figures, SpaceProgress progress, const std::vector<LayerId>& parents)
    : figures_(std::move(figures)), progress_(std::move(progress)), nodes_(parents.size()) {
  for (LayerId layer{}; layer < nodes_.size(); ++layer) {
    const ByRole& live = figures_.layers[layer].live;
    nodes_[layer].parent = parents[layer];
    nodes_[layer].live = total(live);
    nodes_[layer].has_changed = true;
    changed_.push_back(layer);
    if (figures_.layers[layer].name == shared_memory_layer) shared_memory_ = layer;
    if (parents[layer] != outside) nodes_[parents[layer]].has_children = true;
    for (LayerId id = layer; id != outside; id = parents[id]) {
      for (const Role role : roles) nodes_[id].subtree_live[role] += live[role];
      nodes_[id].subtree_live_bytes += total(live);
    }
  }
}

[[gnu::cold]] SpaceFigures SpaceTally::finished_figures(std::uint64_t steps) const {
  SpaceFigures figures = figures_;
  figures.leaks = progress_.trends.leaks(steps, figures_);
  figures.ended_leaks = progress_.trends.ended(figures.leaks);
  estimate_device_use(figures.limits);
  for (std::size_t id = 0; id < nodes_.size(); ++id) {
    if (nodes_[id].peak != peak_) figures.layers[id].at_peak = figures.layers[id].live;
  }
  return figures;
}

[[gnu::cold]] void SpaceTally::add_layer(const std::string& name, const std::string& type, LayerId parent) {
  if (Node& node = nodes_[parent]; parent != outside && !node.has_children) {
    // Until its first child, a layer is its whole subtree.
    LayerFigures& figures = figures_.layers[parent];
    node.has_children = true;
    node.subtree_live = figures.live;
    node.subtree_live_bytes = node.live;
    figures.subtree_max = figures.max;
    figures.subtree_max_bytes = figures.max_bytes;
  }
  if (name == shared_memory_layer) shared_memory_ = static_cast<LayerId>(nodes_.size());
  nodes_.emplace_back().parent = parent;
  LayerFigures& layer = figures_.layers.emplace_back();
  layer.name = name;
  layer.type = type;
}

bool SpaceTally::rise() {
  progress_.step_peak = figures_.live_bytes;
  if (figures_.live_bytes <= figures_.peak_bytes) return false;
  figures_.peak_bytes = figures_.live_bytes;
  ++peak_;
  if (figures_.pools) figures_.pools->cached_at_peak_bytes = figures_.pools->cached_bytes;
  return true;
}

void SpaceTally::reserve(Bytes bytes) {
  PoolFigures& pools = figures_.pools ? *figures_.pools : figures_.pools.emplace();
  add(bytes, pools.reserved_bytes, pools.reserved_peak_bytes);
  pools.cached_bytes += bytes;
  if (progress_.id != host_space) raise_reserved(pools.reserved_bytes);
}

void SpaceTally::pool(Bytes bytes) {
  if (figures_.pools) figures_.pools->cached_bytes -= bytes;
}

[[gnu::cold]] bool SpaceTally::read_part(journal::HostPart part, Bytes bytes, std::uint64_t step) {
  using enum journal::HostPart;
  Reading& parts = progress_.parts;
  if (part == free_heap) parts.free_heap_bytes = bytes, progress_.has_new_heap = true;
  if (part == shared) parts.shared_bytes = bytes;
  if (part == mapped_files) parts.mapped_file_bytes = bytes;
  if (part == code) parts.code_bytes = bytes;
  if (part == starting_children) progress_.trends.children.last = 0;  // growth begins again
  if (part == children || part == starting_children) {
    figures_.most_children_bytes = std::max(bytes, figures_.most_children_bytes.value_or(0));
    progress_.trends.children.add(step, bytes);
  }
  return part <= starting_children;
}

[[gnu::cold]] void SpaceTally::charge(Bytes bytes, std::uint64_t step, const Charge& charge) {
  Reading reading = progress_.parts;
  reading.driver_cached_bytes = charge.reading.driver_cached_bytes;
  reading.outside_framework_bytes = charge.reading.outside_framework_bytes;
  reading.cached_bytes = cached() + reading.driver_cached_bytes.value_or(0);
  const Bytes in_shared = shared_memory_ == outside ? 0 : nodes_[shared_memory_].live;
  if (auto& shared = reading.shared_bytes) shared = std::max<Bytes>(0, *shared - in_shared);
  Bytes untracked =
      std::max<Bytes>(0, charge.anonymous.value_or(bytes) - (figures_.live_bytes - in_shared) - reading.cached_bytes);
  if (auto& free_heap = reading.free_heap_bytes) {
    free_heap = std::min(*free_heap, untracked);  // free pages need not be resident
    reading.cached_bytes += *free_heap;
    untracked -= *free_heap;
  }
  if (std::exchange(progress_.has_new_heap, false) || !reading.free_heap_bytes) progress_.untracked = untracked;
  figures_.last_charged_bytes = bytes;
  figures_.most_charged_bytes = std::max(bytes, figures_.most_charged_bytes.value_or(0));
  progress_.device_overhead = bytes - figures_.live_bytes - cached();
  estimate_device_use(figures_.limits);

  // Under a caching allocator the charge levels off, and the fullest of those moments says the most.
  const std::optional<Reading>& best = figures_.reading;
  if (best && std::pair(best->charged_bytes, best->used_bytes) >= std::pair(bytes, figures_.live_bytes)) return;
  reading.step = step;
  reading.charged_bytes = bytes;
  reading.used_bytes = figures_.live_bytes;
  // Hindsight may since have found some of those blocks to be segments.
  if (auto& outside = reading.outside_framework_bytes) outside = std::min(*outside, reading.used_bytes);
  figures_.reading = reading;
}

void SpaceTally::estimate_device_use(std::vector<Limit>& limits) const {
  for (Limit& limit : limits) {
    if (limit.kind == LimitKind::allocator && figures_.pools) {
      limit.used_bytes = figures_.pools->reserved_bytes;
      limit.most_used_bytes = figures_.pools->reserved_peak_bytes;
    }
    if (limit.kind != LimitKind::device) continue;
    limit.used_bytes = std::clamp<Bytes>(progress_.device_overhead + figures_.live_bytes + cached(), 0, limit.bytes);
    limit.most_used_bytes =
        std::max({limit.most_used_bytes, limit.used_bytes, figures_.most_charged_bytes.value_or(0)});
  }
}

bool SpaceTally::mark(const std::string& name, std::uint64_t step) {
  std::vector<Mark>& marks = figures_.marks;
  std::vector<std::ptrdiff_t> same;
  for (auto it = marks.begin(); it != marks.end(); ++it) {
    if (it->name == name) same.push_back(it - marks.begin());
  }
  const std::uint64_t ordinal = same.empty() ? 1 : marks[same.back()].ordinal + 1;
  // The first half stays, and the second half is the latest.
  if (same.size() == most_marks_of_a_name) marks.erase(marks.begin() + same[same.size() / 2]);
  if (marks.size() == most_marks) return false;
  marks.push_back({name, ordinal, step, figures_.live_bytes});
  return true;
}

void SpaceTally::end_step(std::uint64_t step) {
  append_thinning(figures_.series, {step, 1, progress_.step_peak, figures_.live_bytes}, most_series_entries, join);
  progress_.trends.end_step(step, figures_, changed_, std::exchange(progress_.untracked, std::nullopt));
  for (const LayerId layer : changed_) nodes_[layer].has_changed = false;
  changed_.clear();
  estimate_device_use(figures_.limits);
  for (Limit& limit : figures_.limits) {
    limit.spare_bytes = std::max<Bytes>(0, limit.room_bytes() + cached() - (progress_.step_peak - figures_.live_bytes));
  }
  progress_.trends.review(step, figures_);
  progress_.step_peak = figures_.live_bytes;
}

void SpaceTally::enter(CallSlot slot, const std::vector<CallSlot>& open) {
  pass_on_high(open);
  if (slot >= progress_.calls.size()) progress_.calls.resize(slot + 1);
  progress_.calls[slot] = {.at_entry = figures_.live_bytes, .high = figures_.live_bytes};
}

void SpaceTally::exit(CallSlot slot, CallSlot parent, const std::vector<CallSlot>& open, PhaseFigures& phase,
                      bool first_step) {
  pass_on_high(open);
  CallTally& call = progress_.calls[slot];
  auto older = open.rbegin();
  for (; older != open.rend() && *older != slot; ++older) call.high = std::max(call.high, progress_.calls[*older].high);
  if (open.rend() - older > 1) progress_.calls[older[1]].high = std::max(progress_.calls[older[1]].high, call.high);
  const Bytes growth = figures_.live_bytes - call.at_entry;
  phase.workspace_bytes = std::max(phase.workspace_bytes, call.most_workspace);
  phase.retained_bytes = std::max(phase.retained_bytes, call.retained);
  phase.rise_bytes = std::max(phase.rise_bytes, call.high - call.at_entry);
  if (first_step) phase.first_step_growth_bytes += growth - call.growth_of_children;
  if (parent != no_call) progress_.calls[parent].growth_of_children += growth;
}

void SpaceTally::pass_on_high(const std::vector<CallSlot>& open) {
  if (progress_.high == 0) return;
  if (!open.empty()) progress_.calls[open.back()].high = std::max(progress_.calls[open.back()].high, progress_.high);
  progress_.active_high = std::max(progress_.active_high, std::exchange(progress_.high, 0));
}

void SpaceTally::restart_highs(const std::vector<CallSlot>& open) {
  pass_on_high(open);
  progress_.active_high = figures_.live_bytes;
  if (progress_.id != host_space) {
    if (figures_.pools) progress_.reserved_high = figures_.pools->reserved_bytes;
  } else if (progress_.reserved_high) {
    progress_.reserved_high = 0;  // every edge brings a reading
  }
}

}  // namespace layermem::ledger
