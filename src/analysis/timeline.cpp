#include "analysis/timeline.hpp"

#include "ledger/space_tally.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

using ledger::Change;

/// More than a screen shows, with room to zoom.
constexpr std::size_t most_frames = 8192;

void check(const std::vector<Change>& changes, std::size_t layers) {
  Bytes room = Bytes{1} << 62U;  // so that no sum overflows
  for (const Change& change : changes) {
    const bool is_amount = change.kind <= Change::pool;
    const bool is_phase = 0 <= change.bytes && change.bytes < std::ssize(phases);
    if (change.layer >= layers || !is_known(change.role) || (change.kind == Change::enter && !is_phase) ||
        (is_amount && (change.bytes > room || change.bytes < -room))) {
      throw Error("a profile has a kept step that makes no sense; a report in text or JSON does not need it");
    }
    if (is_amount) room -= std::abs(change.bytes);
  }
}

class OpenCalls {
 public:
  /// Where `change` happens. A free belongs to no call, so it is placed in the latest.
  Instant pass(const Change& change, std::size_t end) {
    if (change.kind == Change::enter) open_.push_back(change);
    const bool is_own = change.kind == Change::use ? change.bytes > 0 : change.kind > Change::pool;
    const auto call =
        is_own ? std::ranges::find(open_.rbegin(), open_.rend(), change.call, &Change::call) : open_.rbegin();
    if (call == open_.rend()) return {end};
    const Instant instant{end, call->layer, static_cast<Phase>(call->bytes)};
    if (change.kind == Change::exit) open_.erase(std::prev(call.base()));
    return instant;
  }

 private:
  std::vector<Change> open_;
};

/// The highest and the last of each `width`, and the first of all.
std::vector<Frame> thinned(const std::vector<Frame>& all, std::size_t width) {
  std::vector<Frame> kept{all.front()};
  for (auto rest = std::span(all).subspan(1); !rest.empty();) {
    const auto stretch = rest.first(std::min(width, rest.size()));
    const Frame* highest = &*std::ranges::max_element(stretch, {}, &Frame::used);
    for (const Frame& frame : stretch) {
      if (&frame == highest || &frame == &stretch.back() || frame.is_last_failure) kept.push_back(frame);
    }
    rest = rest.subspan(stretch.size());
  }
  return kept;
}

/// Returns how many there are.
std::size_t add_shifts(std::vector<Frame>& frames, const Replay& replay, ledger::SpaceId space) {
  std::size_t count = 0, next = 0;
  for (Frame& frame : frames) {
    std::map<std::pair<ledger::LayerId, Role>, Bytes> sums;
    for (; next < frame.instant.end; ++next) {
      const Change& change = replay.changes[next];
      if (change.kind == Change::use && change.space == space) sums[{+change.layer, change.role}] += change.bytes;
    }
    for (const auto& [account, bytes] : sums) {
      if (bytes != 0) frame.shifts.push_back({account.first, account.second, bytes});
    }
    count += frame.shifts.size();
  }
  return count;
}

}  // namespace

std::span<const Change> Replay::changes_of(std::size_t instant) const {
  return std::span(changes).first(instants[instant].end).subspan(instant == 0 ? 0 : instants[instant - 1].end);
}

std::pair<std::vector<Change>, std::size_t> checked_changes(const ledger::KeptStep& step, std::size_t layers) {
  std::vector<Change> changes = ledger::unpack(step.start);
  const std::size_t start = changes.size();
  std::ranges::copy(ledger::unpack(step.changes), std::back_inserter(changes));
  check(changes, layers);
  return {std::move(changes), start};
}

Replay replay_of(const Detail& detail, const ledger::KeptStep& step) {
  Replay replay;
  std::size_t start = 0;
  std::tie(replay.changes, start) = checked_changes(step, detail.layers.size());

  OpenCalls calls;
  for (const Change& change : std::span(replay.changes).first(start)) calls.pass(change, start);
  replay.instants.push_back({start});
  // A block that changes hands is lost and then gained. The dip between the two never was.
  absl::flat_hash_map<ledger::Position, std::size_t> lost_at;
  for (std::size_t i = start; i < replay.changes.size(); ++i) {
    const Change& change = replay.changes[i];
    const bool is_use = change.kind == Change::use, is_gain = is_use && change.bytes > 0;
    if (is_gain && lost_at.contains(change.block)) {
      replay.instants.resize(std::min(lost_at[change.block], replay.instants.size() - 1));
    } else if (is_use && i > start && replay.changes[i - 1].kind == Change::use &&
               replay.changes[i - 1].block == change.block && (replay.changes[i - 1].bytes > 0) == is_gain) {
      replay.instants.pop_back();  // another part of the same block
    } else if ((is_gain || change.kind > Change::pool) && !lost_at.empty()) {
      lost_at.clear();
    }
    if (is_use && !is_gain) lost_at[change.block] = replay.instants.size();
    replay.instants.push_back(calls.pass(change, i + 1));
  }
  return replay;
}

std::vector<Frame> frames_of(const Replay& replay, const std::string& space, std::size_t most_shifts) {
  const ledger::SpaceId id = ledger::space_id(space);
  std::vector<Frame> all;
  Bytes used = 0, reserved = 0;
  const auto failure = std::find_if(replay.changes.rbegin(), replay.changes.rend(), [&](const Change& change) {
    return change.kind == Change::failure && change.space == id;
  });
  for (std::size_t i = 0; i < replay.instants.size(); ++i) {
    bool has_changed = i == 0, has_failed = false;
    for (const Change& change : replay.changes_of(i)) {
      has_failed |= failure != replay.changes.rend() && &change == &*failure;
      if (change.space != id || change.kind > Change::reserve) continue;
      (change.kind == Change::use ? used : reserved) += change.bytes;
      has_changed = true;
    }
    if (has_changed || has_failed) all.push_back({all.size(), replay.instants[i], used, reserved, has_failed});
  }
  for (std::size_t width = all.size() <= most_frames ? 1 : 2 * all.size() / most_frames + 1;; width *= 2) {
    std::vector<Frame> frames = thinned(all, width);
    if (add_shifts(frames, replay, id) <= most_shifts || width * 64 >= all.size()) return frames;
  }
}

}  // namespace layermem::analysis
