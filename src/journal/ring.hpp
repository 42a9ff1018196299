// The journal: a ring of events that any thread appends to, in one total order.
#pragma once

#include "journal/event.hpp"

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

#include <atomic>
#include <span>

namespace layermem::journal {

inline bool is_single_threaded() {
#if __has_include(<sys/single_threaded.h>)
  return __libc_single_threaded != 0;
#else
  return false;
#endif
}

/// A writer claims a position only when its slot is free, and commits it without waiting for anything. So whoever
/// reads may wait for a claimed position while holding any lock. A writer that does not commit in time loses its event.
///
/// All zeros is a closed ring. `open`, `close`, `read`, `cancel` and `recycle` are for one thread at a time.
class Ring {
 public:
  /// `slots` is zeroed, and its size is a power of two. `position` is above every position used before.
  void open(std::span<Event> slots, std::uint64_t position);
  /// Refuses further events, and waits for those under way. Returns the position after the last.
  std::uint64_t close();

  [[nodiscard]] bool is_open() const { return limit_.load(std::memory_order_relaxed) != 0; }
  [[nodiscard]] bool is_full() const { return head() >= limit_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::uint64_t head() const { return head_.load(std::memory_order_relaxed); }

  /// Returns the position after the event, or 0 if the ring is full or closed.
  [[gnu::always_inline]] std::uint64_t try_append(const Event& event) noexcept { return try_append(event, limit_, 0); }
  /// A full ring has a sixty-fourth of its slots to spare, for writers that cannot make room.
  std::uint64_t try_append_spare(const Event& event) noexcept;

  /// Counts an event that could not be appended. `append_losses` puts the count into the journal.
  void lose_event() noexcept;
  void append_losses() noexcept;
  /// The same as the record ends. It has a slot of its own.
  void append_last_losses() noexcept;
  /// Some thread has not come back from layermem in time. From then on, waits are short.
  void record_stall() noexcept { has_stalled_ = true; }
  [[nodiscard]] bool has_stalled() const noexcept { return has_stalled_.load(std::memory_order_relaxed); }
  /// Whether one was passed over. It may yet write to its slot, so the slots must stay mapped.
  [[nodiscard]] bool has_unfinished_writer() const { return has_unfinished_writer_; }

  /// Waits until the claimed positions [begin, end) are committed.
  [[nodiscard]] Events read(std::uint64_t begin, std::uint64_t end);
  /// For positions that have been read already.
  [[nodiscard]] Events committed(std::uint64_t begin, std::uint64_t end) const {
    return {slots_, begin, end, capacity_ - 1};
  }
  /// Turns a committed event into `nothing`.
  void cancel(std::uint64_t position);
  /// Lets writers reuse the slots of all positions before this one.
  void recycle(std::uint64_t position);

 private:
  /// Leaves `kept` slots below the limit.
  [[gnu::always_inline]] std::uint64_t try_append(const Event& event, const std::atomic<std::uint64_t>& limit,
                                                  std::uint64_t kept) noexcept {
    std::uint64_t position = head_.load(std::memory_order_acquire);
    do {
      const std::uint64_t end = limit.load(std::memory_order_acquire);
      if (position >= end || end - position <= kept) [[unlikely]] {
        return 0;
      }
    } while (!claim(position));
    Event& slot = slots_[position & (capacity_ - 1)];
    // Otherwise the next locked instruction, ours or malloc's, would wait for this line to arrive.
    __builtin_prefetch(&slots_[(position + 16) & (capacity_ - 1)], 1, 3);
    slot.address = event.address;
    slot.bytes = event.bytes;
    const std::uint64_t word = committed_stamp(event, lap_of(position, capacity_));
    std::atomic_ref(slot.stamp).store(std::bit_cast<Stamp>(word), std::memory_order_release);
    return position + 1;
  }

  bool claim(std::uint64_t& position) {
    // A locked instruction waits for malloc's pending stores. With threads, malloc's own lock has done so already.
    if (is_single_threaded()) {
      head_.store(position + 1, std::memory_order_relaxed);
      return true;
    }
    return head_.compare_exchange_weak(position, position + 1, std::memory_order_acquire);
  }

  [[gnu::noinline]] void await_commit(std::uint64_t position, Stamp stale);

  Event* slots_ = nullptr;
  std::uint64_t capacity_ = 0;
  std::atomic<std::uint64_t> limit_ = 0, last_limit_ = 0;  // without the spare slots, and with them
  alignas(64) std::atomic<std::uint64_t> head_ = 0;
  std::atomic<std::uint64_t> lost_ = 0;
  std::atomic<bool> has_stalled_ = false, has_unfinished_writer_ = false, is_losing_ = false;
};

}  // namespace layermem::journal
