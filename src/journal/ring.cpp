#include "journal/ring.hpp"

#include <algorithm>
#include <chrono>
#include <limits>
#include <thread>

namespace layermem::journal {
namespace {

Event lost(std::uint64_t count) {
  return {.stamp = {static_cast<std::uint32_t>(std::min<std::uint64_t>(count, UINT32_MAX)), Kind::lost}};
}

}  // namespace

void Ring::open(std::span<Event> slots, std::uint64_t position) {
  slots_ = slots.data();
  capacity_ = slots.size();
  lost_ = 0;
  has_stalled_ = has_unfinished_writer_ = is_losing_ = false;
  head_.store(position, std::memory_order_release);
  recycle(position);
}

void Ring::recycle(std::uint64_t position) {
  last_limit_.store(position + capacity_, std::memory_order_release);
  limit_.store(position + capacity_ - capacity_ / 64, std::memory_order_release);
}

std::uint64_t Ring::close() {
  // No limit is above this head, so a writer that has read the old limit fails to claim.
  const std::uint64_t end = head_.exchange(std::numeric_limits<std::uint64_t>::max());
  limit_ = 0;
  (void)read(last_limit_.exchange(0) - capacity_, end);
  return end;
}

std::uint64_t Ring::try_append_spare(const Event& event) noexcept {
  // The last slots are for a loss, the count of the rest, and the end of the recording, in that order.
  const Kind kind = event.stamp.kind;
  const std::uint64_t kept = kind == Kind::stop || kind == Kind::exit_status ? 0 : kind == Kind::lost ? 3 : 4;
  const std::uint64_t end = try_append(event);
  return end != 0 ? end : try_append(event, last_limit_, kept);
}

void Ring::lose_event() noexcept {
  // The first is in the journal at once, where it outlives a kill.
  if (is_losing_.exchange(true) || try_append_spare(lost(1)) == 0) ++lost_;
}

void Ring::append_losses() noexcept {
  if (!is_losing_.exchange(false) && lost_ == 0) return;
  if (const std::uint64_t count = lost_.exchange(0); count != 0 && try_append_spare(lost(count)) == 0) lost_ += count;
}

void Ring::append_last_losses() noexcept {
  if (const std::uint64_t count = lost_.exchange(0); count != 0) try_append(lost(count), last_limit_, 2);
}

Events Ring::read(std::uint64_t begin, std::uint64_t end) {
  if (is_single_threaded() && !has_stalled()) return committed(begin, end);
  Event* const slots = slots_;
  const std::uint64_t capacity = capacity_;
  for (std::uint64_t position = begin; position < end; ++position) {
    __builtin_prefetch(&slots[(position + 96) & (capacity - 1)]);
    const Stamp stamp = std::atomic_ref(slots[position & (capacity - 1)].stamp).load(std::memory_order_acquire);
    if ((stamp.check & lap_bits) != lap_of(position, capacity)) [[unlikely]] {
      await_commit(position, stamp);
    }
  }
  return committed(begin, end);
}

/// A writer is a few instructions from its commit unless it was preempted; sleeping lets it run at any priority.
void Ring::await_commit(std::uint64_t position, Stamp stale) {
  constexpr int spins = 1000;
  const int naps = has_stalled() ? 50 : 20'000;  // about 5 ms, or 2 s
  Event& slot = slots_[position & (capacity_ - 1)];
  const std::atomic_ref stamp(slot.stamp);
  const std::uint8_t lap = lap_of(position, capacity_);
  for (int tries = 0; (stale.check & lap_bits) != lap; ++tries) {
    if (tries > spins) std::this_thread::sleep_for(std::chrono::microseconds(50));
    if (tries < spins + naps) {
      stale = stamp.load(std::memory_order_acquire);
    } else if (stamp.compare_exchange_strong(
                   stale, std::bit_cast<Stamp>(committed_stamp({slot.address, slot.bytes, lost(1).stamp}, lap)))) {
      has_stalled_ = has_unfinished_writer_ = true;
      return;
    }
  }
}

void Ring::cancel(std::uint64_t position) {
  Event& slot = slots_[position & (capacity_ - 1)];
  const Event nothing{slot.address, slot.bytes, {}};
  std::atomic_ref(slot.stamp).store(std::bit_cast<Stamp>(committed_stamp(nothing, lap_of(position, capacity_))));
}

}  // namespace layermem::journal
