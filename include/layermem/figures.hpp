// What a profile says, as plain values. docs/reference/accounting.md defines each figure.
#pragma once

#include <layermem/layermem.h>
#include <layermem/window_figures.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

namespace layermem {

using Bytes = std::int64_t;

enum class Phase : std::uint8_t {
  setup = LAYERMEM_SETUP,
  forward = LAYERMEM_FORWARD,
  backward = LAYERMEM_BACKWARD,
  optimizer = LAYERMEM_OPTIMIZER,
  recompute = LAYERMEM_RECOMPUTE,
};

enum class Role : std::uint8_t {
  weight = LAYERMEM_WEIGHT,
  gradient = LAYERMEM_GRADIENT,
  optimizer_state = LAYERMEM_OPTIMIZER_STATE,
  activation = LAYERMEM_ACTIVATION,
  activation_gradient = LAYERMEM_ACTIVATION_GRADIENT,
  workspace = LAYERMEM_WORKSPACE,
  communication = LAYERMEM_COMMUNICATION,
  other = LAYERMEM_OTHER,
  undecided = LAYERMEM_UNDECIDED,
  kv_cache = LAYERMEM_KV_CACHE,
};

enum class State : std::uint8_t { running, finished, died, out_of_memory };
enum class LimitKind : std::uint8_t { machine, cgroup, address_space, data, device, allocator };
enum class Activity : std::uint8_t { setup, training, evaluation };
/// Of a failed allocation.
enum class Cause : std::uint8_t { unknown, full, fragmented };

inline constexpr std::array phases{Phase::setup, Phase::forward, Phase::backward, Phase::optimizer, Phase::recompute};
inline constexpr std::array roles{
    Role::weight,    Role::gradient,      Role::optimizer_state, Role::activation, Role::activation_gradient,
    Role::workspace, Role::communication, Role::other,           Role::undecided,  Role::kv_cache};

constexpr const char* name_of(Phase phase) {
  constexpr std::array names{"setup", "forward", "backward", "optimizer", "recompute"};
  return names.at(static_cast<std::size_t>(phase));
}

constexpr const char* name_of(Role role) {
  constexpr std::array names{"weight",    "gradient",      "optimizer_state", "activation", "activation_gradient",
                             "workspace", "communication", "other",           "undecided",  "kv_cache"};
  return names.at(static_cast<std::size_t>(role));
}

constexpr const char* name_of(State state) {
  constexpr std::array names{"running", "finished", "died", "out_of_memory"};
  return names.at(static_cast<std::size_t>(state));
}

constexpr const char* name_of(LimitKind kind) {
  constexpr std::array names{"machine", "cgroup", "address_space", "data", "device", "allocator"};
  return names.at(static_cast<std::size_t>(kind));
}

constexpr const char* name_of(Cause cause) {
  constexpr std::array names{"unknown", "full", "fragmented"};
  return names.at(static_cast<std::size_t>(cause));
}

constexpr const char* name_of(Activity activity) {
  constexpr std::array names{"setup", "training", "evaluation"};
  return names.at(static_cast<std::size_t>(activity));
}

constexpr bool is_dead(State state) { return state == State::died || state == State::out_of_memory; }

/// An array that is indexed by an enumeration.
template <class Key, class Value, std::size_t Size>
struct EnumArray {
  std::array<Value, Size> values{};

  Value& operator[](Key key) { return values[static_cast<std::size_t>(key)]; }
  const Value& operator[](Key key) const { return values[static_cast<std::size_t>(key)]; }
};

using ByRole = EnumArray<Role, Bytes, roles.size()>;

inline Bytes total(const ByRole& bytes) { return std::accumulate(bytes.values.begin(), bytes.values.end(), Bytes{0}); }

/// A place in the run. There is no phase outside calls.
struct Moment {
  std::uint64_t step = 0;
  std::string layer;
  std::optional<Phase> phase;
  std::optional<Activity> activity{};
};

/// A line of source. In native code `file` is the library, and there is no line.
struct Site {
  std::string file{};
  std::uint32_t line = 0;
  std::string function{};
  std::uint64_t address = 0;  ///< In native code: the call's place in the library's file. Else 0.
  std::string build_id{};     ///< Tells that library from a later one of the same name.
};

/// Where a block was made, and by what.
struct Provenance {
  std::optional<Site> site{}, own_site{};
  std::string operator_name{};
};

/// Blocks that are alike. The last entry of a list may have no role: it is the sum of all the rest.
struct BlockFigures {
  std::string layer{};  ///< Empty if they are of several.
  std::optional<Role> role{};
  Bytes bytes = 0;  ///< Of them all.
  std::uint64_t count = 0;
  std::uint64_t first_step = 0;  ///< In which the oldest was made; 0 if that is not known.
  Provenance made{};
  std::string dtype{};  ///< Empty unless all have the same known shape.
  std::vector<std::int64_t> shape{};
  bool shapes_differ = false;
};

/// The blocks of one moment in two ways, each with the largest first.
struct BlockLists {
  std::vector<BlockFigures> blocks{};  ///< An entry for each layer, role, site and size.
  std::vector<BlockFigures> sites{};   ///< An entry for each role and site; for each layer too, where there is no site.
};

struct ActivityPeak {
  Bytes bytes = 0;
  Moment at{};
  bool may_have_graph = false;  ///< For evaluation: its forward had not called layermem_no_backward.
};

struct PhaseFigures {
  std::uint64_t calls = 0;
  Bytes workspace_bytes = 0;          ///< The most workspace that one call held.
  Bytes retained_bytes = 0;           ///< The most that one call allocated and left live.
  Bytes rise_bytes = 0;               ///< The highest rise of the space during one call, children included.
  Bytes first_step_growth_bytes = 0;  ///< The net change over the calls of step 1, children left out.
};

struct TensorFigures {
  std::string name;
  Role role{};
  std::string dtype;
  Bytes bytes = 0;
  Bytes halo_bytes = 0;  ///< Part of `bytes`.
  std::vector<std::int64_t> global_shape, local_shape, stored_shape;
  bool border_copy = false;
  bool measured = false;                                ///< Whether a source saw all of its bytes.
  std::string owner;                                    ///< The layer that is charged for it, if that is another one.
  Bytes duplicate_bytes = 0;                            ///< The part of a padded copy that its original holds too.
  std::vector<std::int64_t> shard_counts, shard_index;  ///< Empty if they were not given.
};

struct LayerFigures {
  std::string name, type;
  ByRole at_peak, max, live;
  Bytes max_bytes = 0;  ///< The most that it held at once, over all roles.
  ByRole subtree_max;   ///< `max` and `max_bytes` with descendants; zero for a layer that has none.
  Bytes subtree_max_bytes = 0;
  EnumArray<Phase, PhaseFigures, layermem::phases.size()> phases;
  std::vector<TensorFigures> tensors;
};

/// `count` consecutive steps: the highest of their peaks, and what was live after the last.
struct StepFigures {
  std::uint64_t first = 0, count = 0;
  Bytes peak_bytes = 0, live_bytes = 0;
};

struct Mark {
  std::string name;
  std::uint64_t ordinal = 0;  ///< 1 for the first mark of this name.
  std::uint64_t step = 0;
  Bytes live_bytes = 0;
};

/// The three levels at one moment.
struct Reading {
  std::uint64_t step = 0;
  Bytes used_bytes = 0, cached_bytes = 0, charged_bytes = 0;
  std::optional<Bytes> driver_cached_bytes{};      ///< Part of `cached_bytes`: in the driver's own pools.
  std::optional<Bytes> outside_framework_bytes{};  ///< Part of `used_bytes`. Only for a GPU that both levels watch.
  /// The rest are for the host, and may be from an earlier step. The first is part of `cached_bytes`.
  std::optional<Bytes> free_heap_bytes{}, shared_bytes{}, mapped_file_bytes{}, code_bytes{};

  /// Nothing where less is charged than is known, as when requested pages are not resident.
  [[nodiscard]] std::optional<Bytes> untracked_bytes() const {
    const Bytes rest = charged_bytes - used_bytes - cached_bytes;
    return rest < 0 ? std::nullopt : std::optional(rest);
  }
};

struct PoolFigures {
  Bytes reserved_bytes = 0, reserved_peak_bytes = 0, cached_bytes = 0, cached_at_peak_bytes = 0;
};

/// A limit, and what counts against it, which may include other processes.
struct Limit {
  LimitKind kind{};
  std::uint32_t id = 0;  ///< Tells a node's cgroups apart.
  Bytes bytes = 0;
  Bytes used_bytes = 0, most_used_bytes = 0;  ///< At the last reading, and at the highest.
  std::optional<Bytes> spare_bytes{};         ///< An estimate of what the last step left free at its peak.

  [[nodiscard]] Bytes room_bytes() const { return bytes > used_bytes ? bytes - used_bytes : 0; }
};

/// Steady growth, from `first_step` to the last. Untracked memory has no layer and no role; `(workers)` has no role.
struct Leak {
  std::string layer{};
  std::optional<Role> role{};
  Bytes bytes = 0, bytes_per_step = 0;
  std::uint64_t first_step = 0;
  std::optional<BlockLists> blocks{};  ///< Those that were made since then, and are live.
  std::uint64_t last_step = 0;         ///< If it has ended.
  std::uint32_t clue = 0;              ///< 1 above its place among the rank's clues; 0 if it has none.
};

/// What an adapter has found out about why memory is alive. <layermem/clues.h> describes the members.
struct Clue {
  std::string topic{}, cause{}, name{}, place{}, space{};
  Bytes bytes = 0, used_bytes = 0;
  std::uint64_t count = 0;
  Provenance made{};
};

struct Child {
  int pid = 0;
  Bytes most_private_bytes = 0;
};

struct SpaceFigures {
  std::string name;
  std::vector<std::string> sources;
  Bytes min_block_bytes = 0;
  Bytes peak_bytes = 0, live_bytes = 0;
  std::optional<Moment> peak_at;
  std::optional<PoolFigures> pools;  ///< Only if there was a segment.
  std::optional<Reading> reading;    ///< The one with the highest charge.
  std::vector<LayerFigures> layers;
  std::vector<StepFigures> series;
  std::vector<Mark> marks;
  std::map<std::string, Bytes> allocator;  ///< From layermem_on_allocator_figure.
  std::vector<Limit> limits;
  std::vector<Leak> leaks;  ///< The fastest first.
  /// What the system charged at the last reading, and the most that it is known to have charged.
  std::optional<Bytes> last_charged_bytes, most_charged_bytes;
  /// Nothing in a prediction, or in a profile of format 3 or earlier.
  std::optional<BlockLists> blocks_at_peak{}, blocks_live{};
  std::vector<ActivityPeak> activities{};      ///< Those that the run had, in the order of Activity.
  std::vector<Leak> ended_leaks{};             ///< Those that caused a warning, and then stopped.
  std::optional<Bytes> most_children_bytes{};  ///< The private memory of all children at one reading.
  /// Only for PyTorch's caching allocator: its settings, as in PYTORCH_ALLOC_CONF.
  std::optional<std::string> allocator_settings{};

  /// Whether only the driver's own figure is known, so that the other figures are no measurements.
  [[nodiscard]] bool is_unwatched_device() const { return name != "host" && reading && sources.empty() && !pools; }
};

struct Holding {
  std::string layer, type;
  ByRole bytes;
};

/// A block at one end of a hole.
struct Pin {
  std::string layer;
  Role role{};
  Bytes bytes = 0;
};

struct Failure {
  std::string space;
  Bytes bytes = 0, live_bytes = 0;
  Moment at;
  bool recovered = false;
  Cause cause{};
  std::vector<Holding> holders;  ///< The largest 32 at that moment. With the others they sum to `live_bytes`.
  std::uint64_t other_holders = 0;
  ByRole held_by_others;
  std::optional<Bytes> cached_bytes;  ///< Free in pools; nothing without a pool.
  Bytes largest_hole_bytes = 0;
  std::vector<Pin> pins;
  std::optional<Limit> limit;  ///< The one that was nearest.
  Provenance made{};           ///< Of the request.
  std::optional<BlockLists>
      blocks{};                  ///< Those that were live. Of failures in quick succession, only the last have them.
  Bytes private_pool_bytes = 0;  ///< Part of `live_bytes`.
};

/// How a process ended, as far as that is known.
struct Ending {
  std::int64_t time_ns = 0;  ///< Since 1970: its last sign of life, or with `witnessed`, its end.
  bool witnessed = false;
  std::optional<int> signal{}, exit_status{};
  bool killed_for_memory = false;  ///< By the kernel.
};

struct Quality {
  std::uint64_t dropped_events = 0, unknown_frees = 0, unbalanced_calls = 0, split_steps = 0;
  std::uint64_t missed_frees = 0, unseen_declarations = 0;
};

struct RankFigures {
  int rank = 0, world_size = 0;
  std::string program, host, target;
  std::map<std::string, std::string> tags;
  std::uint64_t steps = 0;
  State state{};
  std::optional<Moment> open_call;
  std::vector<Failure> failures;  ///< The latest 16.
  Quality quality;
  std::vector<SpaceFigures> spaces;
  std::vector<std::string> notices;  ///< Why the record is incomplete.
  std::vector<std::string>
      adapter_notices;           ///< From layermem_notice, and for each of layermem's limits that was reached.
  std::optional<Ending> ending;  ///< Of a dead rank.
  std::vector<MetricFigures> metrics;
  std::vector<WindowFigures> windows;           ///< `run`, `step`, and then the others as they first began.
  std::map<std::string, std::string> hardware;  ///< The models of the `cpu` and of the `gpu` in use.
  std::map<std::string, std::string> versions;
  std::vector<std::string> command;
  std::optional<bool> has_sites{};    ///< False under --no-sites; nothing if its format is 3 or earlier.
  std::uint64_t clock_offset_ns = 0;  ///< The time since 1970, less that on its monotonic clock.
  std::vector<Child> children{};      ///< The largest 64.
  std::vector<Clue> clues{};
};

}  // namespace layermem
