#include "journal/ring.hpp"

#include <chrono>
#include <limits>
#include <thread>

namespace layermem::journal {

void Ring::open(std::span<Event> slots, std::uint64_t position) {
  slots_ = slots.data();
  capacity_ = slots.size();
  head_.store(position, std::memory_order_release);
  recycle(position);
}

std::uint64_t Ring::close() {
  // No limit is above this head, so a writer that has read the old limit fails to claim.
  const std::uint64_t end = head_.exchange(std::numeric_limits<std::uint64_t>::max());
  (void)read(limit_.exchange(0) - capacity_, end);
  return end;
}

Events Ring::read(std::uint64_t begin, std::uint64_t end) const {
  if (is_single_threaded()) return committed(begin, end);
  Event* const slots = slots_;
  const std::uint64_t capacity = capacity_;
  for (std::uint64_t position = begin; position < end; ++position) {
    __builtin_prefetch(&slots[(position + 96) & (capacity - 1)]);
    const std::atomic_ref stamp(slots[position & (capacity - 1)].stamp);
    // A writer is a few instructions from its commit unless it was preempted; sleeping lets it run at any priority.
    for (int tries = 0; (stamp.load(std::memory_order_acquire).seal & lap_bits) != lap_of(position, capacity);
         ++tries) {
      if (tries > 1000) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
  return committed(begin, end);
}

void Ring::cancel(std::uint64_t position) {
  Event& slot = slots_[position & (capacity_ - 1)];
  const Event nothing{slot.address, slot.bytes, {}};
  std::atomic_ref(slot.stamp).store(std::bit_cast<Stamp>(sealed(nothing, lap_of(position, capacity_))));
}

}  // namespace layermem::journal
