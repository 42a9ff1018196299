// Adds changes up into a rank's figures.
#pragma once

#include "journal/metadata.hpp"
#include "ledger/activities.hpp"
#include "ledger/space_tally.hpp"
#include "ledger/window_tally.hpp"

#include <array>
#include <span>

namespace layermem::ledger {

struct TalliedCall {
  LayerId layer{};
  Phase phase{};
  CallSlot parent{};
  ThreadId thread{};
};
void fields(TalliedCall& v, auto&& f) { f(1, v.layer), f(2, v.phase), f(3, v.parent), f(4, v.thread); }

/// What the tally needs, beside its figures, to go on.
struct StoredTally {
  std::vector<LayerId> parents;
  std::vector<TalliedCall> calls;  // by slot
  std::vector<CallSlot> open;      // oldest first
  std::vector<SpaceProgress> spaces;
  Bytes granted = 0;
  StoredWindows windows{};
  std::optional<Activities> activities{};
};
void fields(StoredTally& v, auto&& f) {
  f(1, v.parents), f(2, v.calls), f(3, v.open), f(4, v.spaces), f(5, v.granted), f(6, v.windows), f(7, v.activities);
}

/// What does not fit into the changes that index it. Kept steps have none of it.
struct Payloads {
  std::vector<std::string> texts;
  std::vector<Charge> charges;
  std::vector<Limit> limits;
  std::vector<Failure> failures;  // their holes, pins, sites and blocks
};

inline constexpr std::size_t most_failures = 16;

class Tally {
 public:
  /// Starts with the host and the layer `(outside)`.
  Tally();
  /// Throws Error if the two do not fit together.
  Tally(RankFigures figures, StoredTally stored);

  /// Every space lists every layer, by id.
  [[nodiscard]] RankFigures figures() const;
  [[nodiscard]] StoredTally store() const;

  /// The figures that belong to no space.
  RankFigures& rank() { return rank_; }
  [[nodiscard]] const std::vector<Clue>& clues() const { return rank_.clues; }
  [[nodiscard]] std::uint64_t steps() const { return rank_.steps; }
  [[nodiscard]] const std::string& layer_name(LayerId id) const { return spaces_.front().figures().layers[id].name; }
  [[nodiscard]] std::uint64_t step() const { return rank_.steps + 1; }
  [[nodiscard]] std::size_t layer_count() const { return parents_.size(); }
  [[nodiscard]] const std::vector<SpaceTally>& spaces() const { return spaces_; }

  SpaceFigures& figures_of(SpaceId space) { return space_at(space).figures(); }

  /// These return false for what makes no sense or is over a limit.
  bool define(const journal::LayerMetadata& layer);
  bool describe(SpaceId space, LayerId layer, TensorFigures tensor, std::optional<LayerId> owner);
  bool raise(const journal::FigureMetadata& figure);
  bool add_notice(std::string text);
  bool add_clue(journal::ClueMetadata metadata);
  bool read_host_part(journal::HostPart part, int pid, Bytes bytes);
  void add_source(SpaceId space, const std::string& name, Bytes min_block);
  /// Returns whether the space had no framework's allocator until now.
  bool add_framework(SpaceId space);
  [[nodiscard]] bool has_framework(SpaceId space) const {
    return std::ranges::count(spaces_with_framework_, space) != 0;
  }
  [[nodiscard]] const std::vector<SpaceId>& spaces_with_framework() const { return spaces_with_framework_; }
  void raise_charged(SpaceId space, Bytes bytes);
  std::size_t source_count(SpaceId space) { return space_at(space).figures().sources.size(); }

  /// Counts the marks that were over the limit, and the ends of windows that were not open.
  void apply(std::span<const Change> changes, const Payloads& payloads, Quality& quality);
  /// `edge` is as for Change::stop.
  void end_step(const Change& edge);

  WindowTally& windows() { return windows_; }
  [[nodiscard]] const WindowTally& windows() const { return windows_; }
  /// With the memory that the open ones have had so far.
  [[nodiscard]] WindowTally windows_so_far() const;

  /// Changes that open the calls that are open now, and make the segments that there are now.
  [[nodiscard]] std::vector<Change> calls_and_segments() const;

 private:
  SpaceTally& space_at(SpaceId id) { return places_[id] != 0 ? spaces_[places_[id] - 1] : add_space(id); }
  SpaceTally& add_space(SpaceId id);
  std::size_t use(std::span<const Change> changes);
  void set_moment(Moment& moment, CallSlot slot) const;
  void enter(const Change& change);
  void exit(CallSlot slot);
  void fail(const Change& change, const Payloads& payloads);
  [[nodiscard]] bool is_failing() const { return !rank_.failures.empty() && !rank_.failures.back().recovered; }
  void recover();
  void recover_if_granted(const Change& change);
  void pass_edge(const Change& edge);
  bool switch_window(const Change& edge);

  RankFigures rank_;
  WindowTally windows_;
  Activities activities_;
  std::vector<LayerId> parents_;
  std::vector<TalliedCall> calls_;
  std::vector<CallSlot> open_;
  std::vector<SpaceId> spaces_with_framework_;
  std::vector<SpaceTally> spaces_;           // the host first
  std::array<std::uint16_t, 256> places_{};  // 1 + where each space is in spaces_
  Bytes granted_ = 0;                        // since the last failure, in its space
};

}  // namespace layermem::ledger
