#include "import/replay.hpp"

#include "import/steps.hpp"
#include "model/statistics.hpp"

#include <layermem/source.h>

#include <absl/container/btree_map.h>

#include <algorithm>
#include <queue>

namespace layermem::importing {
namespace {

using journal::Event, journal::Kind;

/// What is left of a device's trace.
struct Cursor {
  SpaceId space{};
  std::span<const Entry> rest;
  Bytes reserved = 0;
  const Entry* fatal = nullptr;  // a failure that the job did not get over
  const Entry* peak = nullptr;

  /// For a queue, whose top is the earliest.
  bool operator<(const Cursor& other) const {
    return std::pair(rest.front().time_us, space) > std::pair(other.rest.front().time_us, other.space);
  }
};

const Entry* fatal_failure_in(std::span<const Entry> trace) {
  const auto last = std::find_if(trace.rbegin(), trace.rend(), [](const Entry& entry) {
    return entry.action == Entry::alloc || entry.action == Entry::failure;
  });
  return last != trace.rend() && last->action == Entry::failure ? &*last : nullptr;
}

/// The entry that first reaches it; none if the trace starts there. A private pool counts in full.
const Entry* peak_in(std::span<const Entry> trace) {
  const Entry* peak = nullptr;
  Bytes used = 0, most = 0;
  for (const Entry& entry : trace) {
    const bool is_of_block = entry.action == Entry::alloc || entry.action == Entry::free;
    if (entry.action == Entry::failure || is_of_block == (entry.use.pool != 0)) continue;
    used += entry.action == Entry::alloc || entry.action == Entry::segment_alloc ? entry.bytes : -entry.bytes;
    if (used > most) std::tie(most, peak) = std::pair(used, &entry);
  }
  return peak;
}

std::uint64_t most_changes_for(const Snapshot& snapshot, Steps steps) {
  std::uint64_t entries = 0;
  for (const auto& [index, device] : snapshot.devices) entries += device.trace.size();
  return ledger::default_most_kept_changes + (steps == Steps::one ? 128 * entries : 0);
}

class Replayer {
 public:
  Replayer(const Snapshot& snapshot, RankFigures about, Steps steps)
      : snapshot_(snapshot),
        ledger_(std::move(about), 2 * most_snapshot_events, most_changes_for(snapshot, steps)),
        finder_(snapshot),
        annotations_(snapshot.annotations),
        has_one_step_(steps == Steps::one) {}

  ledger::SavedState run() && {
    std::priority_queue<Cursor> cursors;
    describe();
    for (const auto& [index, device] : snapshot_.devices) {
      const Cursor cursor = start(static_cast<SpaceId>(LAYERMEM_CUDA(index)), device);
      if (!cursor.rest.empty()) cursors.push(cursor);
    }
    const bool has_trace = !cursors.empty();
    if (has_trace) start_clock(cursors.top().rest.front().time_us);
    ledger_.prepare({events_.data(), 0, events_.size()});
    events_.clear();

    while (!cursors.empty()) {
      Cursor cursor = cursors.top();
      cursors.pop();
      pass_annotations(cursor.rest.front().time_us);
      take(cursor, cursor.rest.front());
      has_peak_ |= cursor.rest.data() == cursor.peak;
      cursor.rest = cursor.rest.subspan(1);
      if (!cursor.rest.empty()) cursors.push(cursor);
    }
    return finish(has_trace);
  }

 private:
  void add(const auto& metadata) {
    journal::write_metadata(metadata, [&](const Event& event) { events_.push_back(event); });
  }

  void describe() {
    for (const journal::LayerMetadata& layer : std::span(snapshot_.stacks.layers()).subspan(1)) add(layer);
    for (SiteId id{}; const Provenance& made : snapshot_.stacks.sites()) add(journal::SiteMetadata{++id, made});
  }

  Cursor start(SpaceId space, const Device& device) {
    Cursor cursor{space, device.trace, 0, fatal_failure_in(device.trace), peak_in(device.trace)};
    add(journal::SourceMetadata{space, snapshot_source, 0, true});
    add(journal::SettingsMetadata{space, snapshot_.settings});
    auto block = device.blocks.begin();
    for (Entry segment : device.segments) {
      segment.use.flags |= LAYERMEM_SEGMENT_ADOPTED;
      add_segment(cursor, segment);
      for (; block != device.blocks.end() && block->address < segment.range().end; ++block) adopt(space, *block);
    }
    return cursor;
  }

  void adopt(SpaceId space, const Entry& block) {
    const Stack& stack = snapshot_.stacks[block.stack];
    allocate(space, block);
    if (stack.makes_weights || stack.is_for_cublas) return;
    if (stack.calls.empty())
      return declare(space, block.range(), stack.has_python ? outside : Stacks::before_trace, Role::other);
    const auto [layer, phase] = stack.calls.back();
    declare(space, block.range(), layer, phase == Phase::backward ? Role::gradient : ledger::role_after(phase));
  }

  /// Annotations may be older than the trace.
  void start_clock(std::int64_t time_us) {
    now_ns_ = time_us * 1000;
    if (time_us == 0) annotations_ = {};
    while (!annotations_.empty() && annotations_.front().time_us < time_us) {
      is_updating_ = !annotations_.front().is_end;
      annotations_ = annotations_.subspan(1);
    }
    if (time_us == 0) return;
    for (const std::uint32_t window : {run_window, step_window})
      events_.push_back({now_ns_, 0, {window, Kind::begin_window}});
  }

  /// Those up to `time_us`, which becomes the time. An entry of the same microsecond is inside the optimizer's step.
  void pass_annotations(std::int64_t time_us) {
    for (; !annotations_.empty() && !has_died_; annotations_ = annotations_.subspan(1)) {
      const Annotation& next = annotations_.front();
      if (next.time_us > time_us || (next.time_us == time_us && next.is_end)) break;
      now_ns_ = next.time_us * 1000;
      is_updating_ = !next.is_end;
      if (next.is_end) move_to(updating);
      leave_to(0);
    }
    if (time_us != INT64_MAX) now_ns_ = time_us * 1000;
  }

  void take(Cursor& cursor, const Entry& entry) {
    const SpaceId space = cursor.space;
    switch (entry.action) {
      case Entry::alloc:
        move_to(calls_of(entry));
        allocate(space, entry);
        if (!open_.empty() && open_.back().phase == Phase::backward && !snapshot_.stacks[entry.stack].is_for_cublas)
          of_backward_[{space, entry.address}] = entry.bytes;
        return;
      case Entry::free:
        return free(space, entry);
      case Entry::segment_alloc:
        move_to(calls_of(entry));
        return add_segment(cursor, entry);
      case Entry::segment_free:
        cursor.reserved -= entry.bytes;
        return events_.push_back(
            {entry.address, static_cast<std::uint64_t>(entry.bytes), {0, Kind::segment_free, space}});
      case Entry::failure:
        return fail(cursor, entry);
    }
  }

  void add_segment(Cursor& cursor, const Entry& entry) {
    cursor.reserved += entry.bytes;
    events_.push_back(journal::segment_event(cursor.space, entry.address, entry.bytes, entry.use));
    if (entry.use.pool != 0) declare(cursor.space, entry.range(), Stacks::private_pools, Role::other);
  }

  [[nodiscard]] Event request(Kind kind, SpaceId space, Address address, const Entry& entry) const {
    return journal::with_site({address, static_cast<std::uint64_t>(entry.bytes), {thread, kind, space}},
                              snapshot_.stacks[entry.stack].site);
  }

  void allocate(SpaceId space, const Entry& entry) {
    events_.push_back(request(Kind::alloc, space, entry.address, entry));
    const Stack& stack = snapshot_.stacks[entry.stack];
    if (stack.is_for_cublas) return declare(space, entry.range(), Stacks::cublas, Role::workspace);
    if (stack.makes_weights) declare(space, entry.range(), Stacks::weights, Role::weight);
  }

  void declare(SpaceId space, Range range, LayerId layer, Role role) {
    events_.push_back(
        {range.begin, range.end - range.begin, {layer, Kind::declare, space, static_cast<std::uint8_t>(role)}});
  }

  /// Any thread may free, so a free only ends calls, and only if Python made it.
  void free(SpaceId space, const Entry& entry) {
    if (snapshot_.stacks[entry.stack].has_python) leave_to(shared_with(calls_of(entry)));
    if (const auto block = of_backward_.extract({space, entry.address}))
      declare(space, Range::of(entry.address, block.mapped()), Stacks::backward, Role::activation_gradient);
    events_.push_back({entry.address, 0, {thread, Kind::free, space}});
  }

  /// The device's size is not in a snapshot. What PyTorch had and what was free is all that it could have had.
  void fail(const Cursor& cursor, const Entry& entry) {
    move_to(calls_of(entry));
    constexpr std::uint64_t most_rounding = 64U << 20U;
    const bool is_known = entry.address != UINT64_MAX;
    const bool had_room = is_known && entry.address > static_cast<std::uint64_t>(entry.bytes) + most_rounding;
    was_capped_ |= had_room;
    if (is_known && !had_room) {
      const auto reserved = static_cast<std::uint64_t>(cursor.reserved);
      events_.push_back({reserved,
                         reserved + entry.address,
                         {0, Kind::limit, cursor.space, static_cast<std::uint8_t>(LimitKind::device)}});
    }
    events_.push_back(request(Kind::failure, cursor.space, 0, entry));
    if (&entry != cursor.fatal || std::exchange(has_died_, true)) return;
    died_ns_ = now_ns_;
    of_backward_.clear();
    leave_to(0);
  }

  [[nodiscard]] std::span<const Call> calls_of(const Entry& entry) const {
    const Stack& stack = snapshot_.stacks[entry.stack];
    if (!stack.calls.empty() || stack.has_python) return stack.calls;
    if (entry.stack != 0 && finder_.knows_passes()) return in_backward;  // autograd's threads run no Python
    return std::span(updating).first(is_updating_ ? 1 : 0);
  }

  [[nodiscard]] std::size_t shared_with(std::span<const Call> calls) const {
    return std::ranges::mismatch(open_, calls).in1 - open_.begin();
  }

  void move_to(std::span<const Call> calls) {
    if (has_died_) return;
    leave_to(shared_with(calls));
    for (const Call& call : calls.subspan(open_.size())) {
      if (open_.empty() && finder_.ends_before(call)) end_step();
      open_.push_back(call);
      events_.push_back(
          journal::enter_event(open_.size(), call.layer, thread, static_cast<std::uint8_t>(call.phase), now_ns_));
    }
  }

  /// What outlives the backward that made it is taken for a gradient.
  void leave_to(std::size_t depth) {
    while (open_.size() > depth) {
      const Call call = open_.back();
      if (call.phase == Phase::backward) {
        const auto gradients = std::exchange(of_backward_, {});
        for (const auto& [place, bytes] : gradients)
          declare(place.first, Range::of(place.second, bytes), Stacks::backward, Role::gradient);
      }
      events_.push_back({open_.size(), now_ns_, {thread, Kind::exit}});
      open_.pop_back();
      if (!has_died_ && finder_.ends_after(call)) end_step();
    }
  }

  /// Only whole steps are settled, so no role is decided late. In a leak, keeping each highest step so far would be
  /// slow.
  void end_step() {
    if (has_one_step_ || ledger_.tally().steps() == most_steps) return;
    const bool is_kept = std::exchange(has_peak_, false) || ledger_.tally().steps() == 0;
    events_.push_back({now_ns_, 0, {0, Kind::end_step, 0, static_cast<std::uint8_t>(is_kept ? 0 : 1)}});
    ledger_.settle({events_.data(), 0, events_.size()}, ledger::Ledger::Cut::journal_full);
    events_.clear();
  }

  ledger::SavedState finish(bool has_trace) {
    if (has_trace && !has_died_) {
      pass_annotations(INT64_MAX);
      leave_to(0);
      if (ledger_.tally().steps() == 0 || finder_.ends_with_trace())
        events_.push_back({now_ns_, 0, {0, Kind::end_step}});
    }
    if (!has_died_) events_.push_back({now_ns_, 0, {0, Kind::stop}});
    ledger_.settle({events_.data(), 0, events_.size()}, ledger::Ledger::Cut::end);
    events_ = {};
    ledger::SavedState state{ledger_.figures(), ledger_.kept_steps(), std::nullopt};
    if (has_died_) state.figures.state = State::died;
    if (died_ns_ != 0) state.figures.ending = Ending{.time_ns = static_cast<std::int64_t>(died_ns_)};
    if (state.figures.steps >= most_steps)
      state.figures.adapter_notices.emplace_back("all that follows step 100,000 is taken as one step");
    if (was_capped_) {
      state.figures.adapter_notices.emplace_back(
          "a request failed although the GPU had room for it, probably at the cap of set_per_process_memory_fraction, "
          "which a snapshot does not show");
    }
    return state;
  }

  static constexpr std::uint32_t thread = 1;
  static constexpr std::uint64_t most_steps = 100'000;
  static constexpr std::array in_backward{Call{Stacks::backward, Phase::backward}};
  static constexpr std::array updating{Call{Stacks::optimizer, Phase::optimizer}};

  const Snapshot& snapshot_;
  ledger::Ledger ledger_;
  StepFinder finder_;
  std::span<const Annotation> annotations_;  // those to come
  std::vector<Event> events_;                // of this step
  std::vector<Call> open_;
  absl::btree_map<std::pair<SpaceId, Address>, Bytes> of_backward_;  // the live blocks that the open one has made
  std::uint64_t now_ns_ = 0, died_ns_ = 0;
  bool has_one_step_, is_updating_ = false, has_died_ = false, was_capped_ = false;
  bool has_peak_ = false;  // in this step
};

}  // namespace

ledger::SavedState replay(const Snapshot& snapshot, RankFigures about, Steps steps) {
  return Replayer(snapshot, std::move(about), steps).run();
}

}  // namespace layermem::importing
