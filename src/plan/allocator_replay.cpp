#include "plan/allocator_replay.hpp"

#include "plan/runs.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace layermem::planning {
namespace {

using ledger::Change;
using Allocation = Requests::Allocation;
using Request = Requests::Request;

constexpr int most_repeats = 8;

/// Joins the parts of blocks, which a step has in place of the blocks themselves.
class RequestReader {
 public:
  RequestReader(const Blocks& blocks, const StepFacts& facts) : blocks_(&blocks), step_{&facts} {}

  Requests::Step take() { return std::move(step_); }

  void add(const Event& event) {
    const Change& change = event.change;
    if (change.kind == Change::segment) step_.requests.push_back({Request::empty_cache});
    if (change.kind != Change::use) return;
    if (change.bytes > 0) gain(event);
    if (change.bytes < 0) lose(change);
  }

 private:
  struct Held {
    Bytes bytes = 0;
    std::size_t freed_by = 0;     // a request
    std::size_t allocations = 0;  // how many there were then
  };

  void gain(const Event& event) {
    const Placement placed =
        event.block == no_block ? Placement{Placement::served, stream_} : blocks_->blocks[event.block].placed;
    if (placed.kind == Placement::served) stream_ = placed.stream;
    std::size_t id = step_.allocations.size();
    if (placed.is_part) {
      std::size_t& whole = wholes_.try_emplace(placed.birth, id).first->second;
      // A block that changes hands is lost and then gained.
      if (whole != id && held_[whole].bytes == 0 && held_[whole].allocations != id) whole = id;
      id = whole;
    }
    if (id == step_.allocations.size()) {
      step_.allocations.push_back({0, event.change.layer(), placed});
      held_.emplace_back();
      if (placed.is_older && step_.requests.empty()) {
        ++step_.older;
      } else {
        step_.requests.push_back({Request::allocate, id});
      }
    }
    Allocation& allocation = step_.allocations[id];
    if (!std::exchange(allocation.outlives_step, true)) step_.requests[held_[id].freed_by] = {};
    allocation.bytes = std::max(allocation.bytes, held_[id].bytes += event.change.bytes);
    by_birth_[event.change.birth()] = id;
  }

  /// What is left of the step before is not known here.
  void lose(const Change& change) {
    const auto found = by_birth_.find(change.birth());
    if (found == by_birth_.end()) return;
    Held& held = held_[found->second];
    held.bytes += change.bytes;
    if (held.bytes != 0) return;
    held = {0, step_.requests.size(), step_.allocations.size()};
    step_.allocations[found->second].outlives_step = false;
    step_.requests.push_back({Request::free, found->second});
  }

  const Blocks* blocks_;
  Requests::Step step_;
  std::vector<Held> held_;                                                // by allocation
  absl::flat_hash_map<ledger::Position, std::size_t> by_birth_, wholes_;  // in the events, and in the run
  std::uint32_t stream_ = 0;                                              // of the latest block
};

class StepPlayer {
 public:
  StepPlayer(const AllocatorSettings& settings, Room room) : allocator_(settings.rules), room_(room) {}

  Requests::Outcome outcome;

  /// False if a request fails.
  bool play(const Requests::Step& step, bool from_layout) {
    std::vector<Slot> before = std::exchange(slots_, std::vector<Slot>(step.allocations.size()));
    from_layout ? adopt(step) : carry_over(std::move(before), step);
    for (std::size_t id = 0; id < step.older; ++id) {
      if (slots_[id].allocation == nullptr && !allocate(step, id)) return false;
    }
    return std::ranges::all_of(step.requests, [&](const Request& request) {
      if (request.kind == Request::free) free(slots_[request.allocation]);
      if (request.kind == Request::empty_cache) allocator_.empty_cache();
      return request.kind != Request::allocate || allocate(step, request.allocation);
    });
  }

  /// Equal after two steps if the layout has settled.
  [[nodiscard]] std::pair<Bytes, std::vector<CachingAllocator::Place>> layout() const {
    std::vector<CachingAllocator::Place> places;
    for (const Slot& slot : slots_) {
      if (slot.place) places.push_back(*slot.place);
    }
    return {allocator_.reserved(), std::move(places)};
  }

 private:
  struct Slot {
    const Allocation* allocation = nullptr;  // while it is live
    std::optional<CachingAllocator::Place> place{};
  };

  /// Where a long step is thinned, its sums say nothing of the sizes that were asked for.
  static bool is_served(const Allocation& allocation) {
    return allocation.placed.kind == Placement::served ||
           (allocation.placed.kind == Placement::sum && allocation.outlives_step);
  }

  void count_beside(const Allocation& allocation, Bytes bytes) {
    if (allocation.placed.kind == Placement::held) held_ += bytes;
    if (allocation.placed.kind == Placement::beside) beside_ += bytes;
  }

  bool allocate(const Requests::Step& step, std::size_t id) {
    const Allocation& allocation = step.allocations[id];
    Slot& slot = slots_[id];
    slot.allocation = &allocation;
    count_beside(allocation, allocation.bytes);
    allocator_.room = room_.on_device - held_ - beside_;
    allocator_.cap = room_.cap - held_;
    const auto is_over = [&] { return allocator_.reserved() > std::min(allocator_.room, allocator_.cap); };
    if (is_served(allocation)) {
      slot.place = allocator_.allocate(allocation.bytes, allocation.placed.stream);
    } else if (allocation.placed.kind == Placement::held && is_over()) {
      allocator_.empty_cache();
    }
    const bool has_failed = is_served(allocation) ? !slot.place : is_over();
    if (has_failed) {
      outcome.failed_bytes = is_served(allocation) ? allocator_.rounded(allocation.bytes) : allocation.bytes;
      outcome.failed_layer = allocation.layer;
      if (!is_served(allocation)) count_beside(allocation, -allocation.bytes);
    }
    measure();
    return !has_failed;
  }

  void measure() {
    const Bytes reserved = allocator_.take_high() + held_;
    outcome.reserved_peak = std::max(outcome.reserved_peak, reserved);
    outcome.most = std::max(outcome.most, reserved + beside_);
    outcome.retries = allocator_.retries();
  }

  void free(Slot& slot) {
    if (slot.allocation != nullptr) count_beside(*slot.allocation, -slot.allocation->bytes);
    if (slot.place) allocator_.free(*slot.place);
    slot = {};
  }

  void adopt(const Requests::Step& step) {
    held_ = beside_ = 0;
    std::vector<Range> ranges(step.older);
    for (std::size_t id = 0; id < step.older; ++id) {
      const Allocation& allocation = step.allocations[id];
      if (allocation.placed.kind == Placement::served)
        ranges[id] = Range::of(allocation.placed.address, allocation.bytes);
    }
    const auto places = allocator_.adopt(step.facts->older_segments, ranges);
    for (std::size_t id = 0; id < step.older; ++id) {
      if (places[id]) slots_[id] = {&step.allocations[id], places[id]};
    }
    measure();
  }

  /// An older block is the same that the step before left, or else one that stands for it. The others are freed.
  void carry_over(std::vector<Slot> before, const Requests::Step& step) {
    for (const bool by_birth : {true, false}) {
      const auto key_of = [&](const Allocation& each) {
        return std::tuple(by_birth ? each.placed.birth : ledger::Position{each.layer}, each.bytes, each.placed.stream,
                          each.placed.kind);
      };
      std::multimap<std::invoke_result_t<decltype(key_of), const Allocation&>, Slot*> left;
      for (Slot& slot : before) {
        if (slot.allocation != nullptr) left.emplace(key_of(*slot.allocation), &slot);
      }
      for (std::size_t id = 0; id < step.older; ++id) {
        const auto [first, end] = left.equal_range(key_of(step.allocations[id]));
        if (slots_[id].allocation != nullptr || first == end) continue;
        slots_[id] = {&step.allocations[id], std::exchange(*first->second, {}).place};
        left.erase(first);
      }
    }
    for (Slot& slot : before) free(slot);
  }

  CachingAllocator allocator_;
  Room room_;
  std::vector<Slot> slots_;  // by allocation
  Bytes held_ = 0, beside_ = 0;
};

Bytes bytes_of_layout(const StepFacts& facts) {
  Bytes bytes = 0;
  for (const auto& segment : facts.older_segments)
    bytes = std::min(bytes + segment.range.size(), CachingAllocator::unlimited);
  return bytes;
}

}  // namespace

Room room_in(const SpaceFigures& space, const Failure* fatal) {
  Room room;
  const auto [cached, untracked] = overhead_of(space);
  const Bytes had = space.peak_bytes + cached.value_or(0);
  for (const Limit& limit : space.limits) {
    if (limit.kind == LimitKind::device) room.on_device = std::max(had, limit.bytes - untracked.value_or(0));
    if (limit.kind == LimitKind::allocator) room.cap = limit.bytes;
  }
  if (fatal != nullptr && fatal->limit && fatal->limit->kind == LimitKind::device)
    room.on_device = fatal->live_bytes + fatal->cached_bytes.value_or(0) + fatal->limit->room_bytes();
  return room;
}

Requests::Requests(const Blocks& blocks, std::span<const Event> events) {
  auto event = events.begin();
  steps_.reserve(blocks.steps.size());
  for (const StepFacts& facts : blocks.steps) {
    RequestReader reader(blocks, facts);
    for (; event != events.end() && event->change.kind != Change::stop; ++event) reader.add(*event);
    if (event != events.end()) ++event;
    steps_.push_back(reader.take());
  }
}

void Requests::find_refused_stream(const AllocatorSettings& recorded, Room room) {
  constexpr std::size_t most_streams = 16;
  std::vector<std::uint32_t> streams;
  Placement* refused = nullptr;
  for (Step& step : steps_) {
    for (Allocation& each : step.allocations) {
      if (each.placed.was_refused) refused = &each.placed;
      if (streams.size() < most_streams && std::ranges::count(streams, each.placed.stream) == 0)
        streams.push_back(each.placed.stream);
    }
  }
  if (refused == nullptr || streams.size() == 1) return;
  streams.insert(streams.begin(), refused->stream);
  for (const std::uint32_t stream : streams) {
    refused->stream = stream;
    if (replay(recorded, room, true).failed_bytes) return;
  }
  refused->stream = streams.front();
}

Requests::Outcome Requests::replay(const AllocatorSettings& settings, Room room, bool is_as_recorded) const {
  StepPlayer player(settings, room);
  for (std::size_t i = 0; i < steps_.size(); ++i) {
    const StepFacts& facts = *steps_[i].facts;
    const bool follows_gap = i == 0 || facts.number > steps_[i - 1].facts->number + 1;
    const Bytes had = bytes_of_layout(facts);
    const bool has_layout = had != 0 && had <= room.least() && had < CachingAllocator::unlimited;
    if (!player.play(steps_[i], is_as_recorded && follows_gap && has_layout)) break;
    const bool is_followed = i + 1 < steps_.size() && steps_[i + 1].facts->number == facts.number + 1;
    if (is_as_recorded || is_followed || facts.number == 1 || !facts.is_whole) continue;
    for (int repeat = 0; repeat < most_repeats; ++repeat) {
      const auto before = player.layout();
      if (!player.play(steps_[i], false)) return player.outcome;
      if (player.layout() == before) break;
    }
  }
  return player.outcome;
}

}  // namespace layermem::planning
