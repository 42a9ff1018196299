#include "plan/blocks.hpp"

#include "analysis/timeline.hpp"
#include "ledger/space_tally.hpp"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>

namespace layermem::planning {
namespace {

using ledger::Change;

class BlockReader {
 public:
  explicit BlockReader(const SpaceFigures& space)
      : space_(space), id_(ledger::space_id(space.name)), by_layer_(space.layers.size()) {
    read_.layer_highs = read_.activation_highs = activations_by_layer_ = by_layer_;
  }

  Blocks take() { return std::move(read_); }

  void read(const ledger::KeptStep& step) {
    let_go();
    read_.peaks.push_back(0);
    read_.most_activations.push_back(0);
    const auto [changes, start] = analysis::checked_changes(step, space_.layers.size());
    for (std::size_t i = 0; i < changes.size(); ++i) pass(changes[i], i < start);
    read_.events.push_back({{.kind = Change::stop}});
  }

 private:
  struct Held {
    Group* group;
    Role role;
    Bytes bytes;
  };

  void pass(Change change, bool is_older) {
    if (change.kind == Change::enter && change.call != 0 && !calls_.contains(change.call)) {
      if (change.block > UINT16_MAX || !calls_.contains(change.block)) change.block = 0;
      calls_[change.call] = static_cast<Phase>(change.bytes);
      read_.events.push_back({change});
    } else if (change.kind == Change::exit && calls_.erase(change.call) != 0) {
      read_.events.push_back({change});
    } else if (change.kind == Change::use && change.space == id_) {
      change.space = 0;
      if (!calls_.contains(change.call)) change.call = 0;
      change.bytes > 0 ? gain(change, is_older) : lose(change);
    }
  }

  void gain(const Change& change, bool is_older) {
    const std::size_t block = read_.blocks.size(), event = read_.events.size();
    const std::optional<Phase> phase = change.call == 0 ? std::nullopt : std::optional(calls_[change.call]);
    Group& group = read_.groups[{static_cast<int>(read_.peaks.size()) - 1, is_older, space_.layers[change.layer].name,
                                 phase, change.role}];
    group.blocks.push_back(block);
    ++group.count;
    group.live += change.bytes;
    if (group.live > group.high) {
      group.high = group.live;
      group.high_at = event;
      group.count_at_high = group.count;
    }
    read_.blocks.push_back({change.bytes, change.layer, event});
    held_.push_back({&group, change.role, change.bytes});
    live_[{change.block, +change.layer, change.role}].push_back(block);
    add_use(change, block);
  }

  void lose(Change change) {
    auto account = live_.find({change.block, +change.layer, change.role});
    if (account == live_.end()) account = live_.find({0, +change.layer, change.role});  // the step starts from sums
    if (account == live_.end()) return;
    auto& blocks = account->second;
    for (Bytes rest = -change.bytes; rest > 0 && !blocks.empty(); rest += change.bytes) {
      change.bytes = -std::min(rest, held_[blocks.back()].bytes);
      if (!shrink(change, blocks.back())) continue;
      read_.blocks[blocks.back()].outlives_step = false;
      blocks.pop_back();
    }
    if (blocks.empty()) live_.erase(account);
  }

  /// Returns whether nothing is left of it.
  bool shrink(const Change& change, std::size_t block) {
    held_[block].group->live += change.bytes;
    held_[block].bytes += change.bytes;
    if (held_[block].bytes == 0) {
      read_.blocks[block].freed = read_.events.size();
      --held_[block].group->count;
    }
    add_use(change, block);
    return held_[block].bytes == 0;
  }

  void add_use(const Change& change, std::size_t block) {
    read_.events.push_back({change, block});
    read_.peaks.back() = std::max(read_.peaks.back(), used_ += change.bytes);
    Bytes& high = read_.layer_highs[change.layer];
    high = std::max(high, by_layer_[change.layer] += change.bytes);
    if (change.role != Role::activation) return;
    Bytes& activation_high = read_.activation_highs[change.layer];
    activation_high = std::max(activation_high, activations_by_layer_[change.layer] += change.bytes);
    read_.most_activations.back() = std::max(read_.most_activations.back(), activations_ += change.bytes);
  }

  void let_go() {
    for (const auto& [slot, phase] : calls_) read_.events.push_back({{.call = slot, .kind = Change::exit}});
    calls_.clear();
    for (std::size_t block = 0; block < held_.size(); ++block) {
      const auto [group, role, bytes] = held_[block];
      if (bytes != 0) shrink({.bytes = -bytes, .layer = read_.blocks[block].layer, .role = role}, block);
    }
    live_.clear();
  }

  const SpaceFigures& space_;
  ledger::SpaceId id_;
  Blocks read_;
  std::vector<Bytes> by_layer_, activations_by_layer_;
  std::vector<Held> held_;  // by block
  std::map<ledger::CallSlot, Phase> calls_;
  absl::flat_hash_map<std::tuple<ledger::Position, ledger::LayerId, Role>, absl::InlinedVector<std::size_t, 1>> live_;
  Bytes used_ = 0, activations_ = 0;
};

}  // namespace

Blocks blocks_of(const SpaceFigures& space, std::span<const ledger::KeptStep* const> steps) {
  BlockReader reader(space);
  for (const ledger::KeptStep* step : steps) reader.read(*step);
  return reader.take();
}

}  // namespace layermem::planning
