// Kept steps as the lifetimes of their blocks. A what-if moves, removes and adds those.
#pragma once

#include "plan/blocks.hpp"

#include <absl/container/inlined_vector.h>

namespace layermem::planning {

/// Orders events. The recorded ones are far apart, so that a what-if can put others between them.
using Tick = std::int64_t;
inline constexpr unsigned tick_shift = 24;
inline constexpr Tick never = INT64_MAX;

struct Schedule {
  /// A block, or a part of one that is freed by itself. With 0 bytes it has been removed.
  struct Life {
    Bytes bytes = 0;
    Tick born = 0, freed = never;
    LayerId layer{};
    Role role{};
    std::size_t block = no_block;  // the recorded one whose size it follows
    SiteId site{};
    CallSlot made_in{}, freed_in{};
    std::size_t freed_during = 0;  // a call

    void free_at(Tick tick) { std::tie(freed, freed_in) = std::pair(tick, no_call); }
  };

  struct Call {
    LayerId layer{};
    std::optional<Phase> phase{};
    CallSlot slot{};
    std::size_t parent = 0, depth = 0;
    Tick entered = 0, exited = never;
    double seconds = 0;
    bool can_replay = true;
    bool has_outputs = false;                                 // in any space
    absl::InlinedVector<std::size_t, 2> inputs{}, outputs{};  // lives
  };

  /// The start of an operation in a backward.
  struct Node {
    Tick tick = 0;
    std::size_t call = 0;
  };

  struct Step : StepFacts {
    Tick older = 0, began = 0, ended = 0;  // what is born from `older` until `began` is older than the step
  };

  struct Layer {
    std::string name, type;
  };

  std::vector<Life> lives;  // the recorded ones come first, in order of birth
  std::size_t recorded = 0;
  std::vector<Call> calls = std::vector<Call>(1);  // in order; the first stands for no call
  std::vector<Node> nodes;
  std::vector<Step> steps;
  std::vector<std::pair<Tick, ledger::Change>> edges;  // of calls and steps
  std::vector<Layer> layers;                           // by id
  CallSlot spare_slot{};                               // that no recorded call has
  std::string space;
  bool is_python = false, has_cache = false;  // of keys and values, in training
  int rank = 0, world_size = 1;
  bool keeps_graph = false;  // in some backward
  std::optional<Clue> optimizer;

  /// The recorded lives that are born in [from, to), as a range of places.
  [[nodiscard]] std::pair<std::size_t, std::size_t> born_in(Tick from, Tick to) const;
  /// The calls that are entered in [from, to).
  [[nodiscard]] std::span<const Call> entered_in(Tick from, Tick to) const;
  /// The node that is running then. There is one before each tick of a backward.
  [[nodiscard]] const Node& node_at(Tick tick) const;
  [[nodiscard]] const Step& step_at(Tick tick) const;
  [[nodiscard]] Provenance provenance_of(const Life& life) const;
  [[nodiscard]] bool has_torn_passes() const;
  /// What a checkpoint holds of its own. PyTorch's copies the state of the host's random generator.
  [[nodiscard]] Bytes checkpoint_bytes() const;
  /// Puts a call of `layer` around the ticks that a what-if has used after a node's.
  void add_recomputation(LayerId layer, const Node& node, Tick end);
};

inline constexpr const char* graph_is_kept =
    "a backward keeps its graph, as with retain_graph or create_graph, so the profile cannot show when blocks are "
    "needed";

/// `events` are those of `blocks`, with any sizes.
Schedule schedule_of(const Blocks& blocks, std::span<const Event> events, const SpaceFigures& space,
                     const RankFigures& rank);
/// In order, and without links.
std::vector<Event> events_of(const Schedule& schedule);

/// What is held from each tick on.
std::vector<std::pair<Tick, Bytes>> levels_of(const Schedule& schedule);
Bytes peak_of(const Schedule& schedule);

/// One of the steps in `events`, as a profile would have kept it.
ledger::KeptStep kept_step_of(std::span<const Event> events, std::size_t step, const std::string& space,
                              const SiteTable& sites);

}  // namespace layermem::planning
