// The figures of one space, kept up to date change by change.
#pragma once

#include "journal/event.hpp"
#include "ledger/changes.hpp"
#include "ledger/leaks.hpp"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

namespace layermem::ledger {

/// What one open call has done in one space.
struct CallTally {
  // `high` lacks those of the newer calls that are still open.
  Bytes at_entry = 0, high = 0, retained = 0, workspace = 0, most_workspace = 0, growth_of_children = 0;
};
void fields(CallTally& v, auto&& f) {
  f(1, v.at_entry), f(2, v.high), f(3, v.retained), f(4, v.workspace), f(5, v.most_workspace),
      f(6, v.growth_of_children);
}

/// What a space's tally needs, beside its figures, to go on.
struct SpaceProgress {
  SpaceId id{};
  Bytes step_peak = 0;
  Bytes high = 0;                  // since the last enter or exit on any thread
  std::vector<CallTally> calls{};  // by slot
  Trends trends{};
  std::optional<Bytes> untracked{};      // at this step's last reading
  Bytes device_overhead = 0;             // what a device charged at its last reading, less the blocks and segments
  Bytes active_high = 0;                 // this and the next since the last edge of a window
  std::optional<Bytes> reserved_high{};  // on the host, resident
  bool allocator_counts = false;         // retries and failures
  Reading parts{};                       // the host's, as they were last read
  bool has_new_heap = false;             // since the last charge
};
void fields(SpaceProgress& v, auto&& f) {
  f(1, v.id), f(2, v.step_peak), f(3, v.high), f(4, v.calls), f(5, v.trends), f(6, v.untracked),
      f(7, v.device_overhead), f(8, v.active_high), f(9, v.reserved_high), f(10, v.allocator_counts), f(11, v.parts),
      f(12, v.has_new_heap);
}

/// What was read beside a charge.
struct Charge {
  Reading reading;                   // its optional figures
  std::optional<Bytes> anonymous{};  // the part that no file backs
};

class SpaceTally {
 public:
  /// `parents` has an entry for each layer of `figures`: `outside` for a root, else a lower id.
  SpaceTally(SpaceFigures figures, SpaceProgress progress, const std::vector<LayerId>& parents);

  /// `at_peak` and `leaks` are up to date only in the result of `finished_figures`.
  SpaceFigures& figures() { return figures_; }
  [[nodiscard]] const SpaceFigures& figures() const { return figures_; }
  [[nodiscard]] SpaceFigures finished_figures(std::uint64_t steps) const;
  [[nodiscard]] const SpaceProgress& progress() const { return progress_; }
  Trends& trends() { return progress_.trends; }

  void add_layer(const std::string& name, const std::string& type, LayerId parent);

  /// Returns whether this is a new peak.
  bool use(const Change& change) {
    const Bytes bytes = change.bytes;
    const Role role = change.role;
    LayerFigures& layer = figures_.layers[change.layer()];
    Node& node = nodes_[change.layer()];
    if (node.peak != peak_) {
      layer.at_peak = layer.live;
      node.peak = peak_;
    }
    if (!std::exchange(node.has_changed, true)) changed_.push_back(change.layer());
    add(bytes, layer.live[role], layer.max[role]);
    add(bytes, node.live, layer.max_bytes);
    for (LayerId id = node.has_children ? change.layer() : node.parent; id != outside; id = nodes_[id].parent) {
      add(bytes, nodes_[id].subtree_live[role], figures_.layers[id].subtree_max[role]);
      add(bytes, nodes_[id].subtree_live_bytes, figures_.layers[id].subtree_max_bytes);
    }
    if (change.call != no_call) {
      CallTally& call = progress_.calls[change.call];
      call.retained += bytes;
      if (role == Role::workspace) add(bytes, call.workspace, call.most_workspace);
    }
    add(bytes, figures_.live_bytes, progress_.high);
    if (figures_.live_bytes <= progress_.step_peak) [[likely]] {
      return false;
    }
    return rise();
  }

  void reserve(Bytes bytes);
  void pool(Bytes bytes);
  void charge(Bytes bytes, std::uint64_t step, const Charge& charge);
  /// False if there is no such part.
  bool read_part(journal::HostPart part, Bytes bytes, std::uint64_t step);
  /// A device cannot be asked at every moment, so its use is the last reading's, plus what has changed since.
  void estimate_device_use(std::vector<Limit>& limits) const;
  /// False if there are too many marks.
  bool mark(const std::string& name, std::uint64_t step);
  void end_step(std::uint64_t step);

  /// `open` lists the calls that were open until now.
  void enter(CallSlot slot, const std::vector<CallSlot>& open);
  void exit(CallSlot slot, CallSlot parent, const std::vector<CallSlot>& open, PhaseFigures& phase, bool first_step);

  [[nodiscard]] Bytes active_high() const { return std::max(progress_.active_high, progress_.high); }
  [[nodiscard]] std::optional<Bytes> reserved_high() const { return progress_.reserved_high; }
  void raise_reserved(Bytes bytes) { progress_.reserved_high = std::max(bytes, progress_.reserved_high.value_or(0)); }
  void restart_highs(const std::vector<CallSlot>& open);
  void trust_allocator() { progress_.allocator_counts = true; }

 private:
  struct Node {
    // Copying every layer at each new peak would be quadratic. A layer's `at_peak` is saved at its first change after
    // a peak instead; until then, `live` is the value.
    std::uint64_t peak = 0;
    Bytes live = 0;
    LayerId parent{};
    bool has_children = false, has_changed = false;
    Bytes subtree_live_bytes = 0;
    ByRole subtree_live{};
  };

  static void add(Bytes bytes, Bytes& sum, Bytes& most) {
    sum += bytes;
    most = std::max(most, sum);
  }

  [[nodiscard]] Bytes cached() const { return figures_.pools ? figures_.pools->cached_bytes : 0; }
  bool rise();
  void pass_on_high(const std::vector<CallSlot>& open);

  SpaceFigures figures_;
  SpaceProgress progress_;
  std::vector<Node> nodes_;
  std::vector<LayerId> changed_;  // in this step
  LayerId shared_memory_{};       // the layer of blocks in shared memory, if there is one
  std::uint64_t peak_ = 0;        // counts new peaks
};

}  // namespace layermem::ledger
