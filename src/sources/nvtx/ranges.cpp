#include "sources/nvtx/ranges.hpp"

#include <layermem/layermem.hpp>

#include <pthread.h>

#include <algorithm>
#include <atomic>
#include <span>
#include <utility>

namespace layermem::nvtx {
namespace {

/// A started range's id is its thread's index, and below that the thread's count of such ranges.
constexpr unsigned count_bits = 44;
constexpr layermem_call no_call = LAYERMEM_UNRECORDED_CALL;

struct Range {
  std::uint64_t id = 0;  // 0 if it was pushed
  Domain domain{};
  RangeKind kind = RangeKind::ignored;
  bool has_ended = false, ends_step = false;
  Place place{};
  layermem_phase phase = LAYERMEM_FORWARD;
  layermem_call call = no_call;
};

/// Never freed, because another thread may still end one of its ranges. The next new thread takes it over.
struct Thread {
  layermem_mutex mutex{};  // for all but the last three
  /// Calls must nest, and ranges need not. So a range that has ended stays until those above it have.
  std::array<Range, 256> ranges{};
  std::size_t depth = 0;
  std::array<std::uint32_t, 256> dropped{};    // the pushes of each domain that found no room
  std::uint64_t last_id = 0, orphaned_id = 0;  // the ranges up to the latter ended with their threads
  std::uint64_t index = 0;
  Thread* older = nullptr;
  std::atomic<bool> is_taken = true;

  std::span<Range> open() { return {ranges.data(), depth}; }
};

constinit std::atomic<Thread*> newest_thread = nullptr;
/// The first that had a step. Else a loader's `batch 7` and the trainer's would be two steps.
constinit std::atomic<Thread*> stepping_thread = nullptr;
constinit std::atomic<bool> saw_range = false, saw_layer = false, saw_phase = false, program_ends_steps = false,
                            was_too_deep = false;
constinit pthread_key_t thread_key{};
// Initial-exec, because the other models call malloc.
[[gnu::tls_model("initial-exec")]] constinit thread_local Thread* own_thread = nullptr;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool is_ending_step = false;

void set(std::atomic<bool>& flag) {
  if (!flag.load(std::memory_order_relaxed)) flag = true;
}

void count_unbalanced() { layermem_exit(0); }

void end_own_step() {
  if (program_ends_steps) return;
  is_ending_step = true;
  layermem_end_step();
  is_ending_step = false;
}

Thread* take_thread() {
  for (Thread* thread = newest_thread; thread != nullptr; thread = thread->older) {
    if (!thread->is_taken.exchange(true)) return thread;
  }
  auto* const thread = new (std::nothrow) Thread;
  if (thread == nullptr) return nullptr;
  thread->older = newest_thread;
  do {
    thread->index = thread->older == nullptr ? 1 : thread->older->index + 1;
    thread->last_id = thread->index << count_bits;
  } while (!newest_thread.compare_exchange_weak(thread->older, thread));
  return thread;
}

/// Null if there is no memory for it.
Thread* this_thread() {
  if (own_thread == nullptr) {
    const Pause pause;
    own_thread = take_thread();
    pthread_setspecific(thread_key, own_thread);
  }
  return own_thread;
}

void exit_call(const Thread& thread, Range& range) {
  const layermem_call call = std::exchange(range.call, no_call);
  if (&thread == own_thread) return layermem_exit(call);
  layermem_exit_for_thread(call);
}

void exit_calls(Thread& thread) {
  for (std::size_t i = thread.depth; i != 0; --i) exit_call(thread, thread.ranges[i - 1]);
}

bool is_call(const Range& range) { return range.kind != RangeKind::step && range.kind != RangeKind::ignored; }
bool says_phase(const Range& range) { return is_call(range) && range.kind != RangeKind::plain; }

template <class Predicate>
Range* innermost(Thread& thread, Predicate&& is_wanted) {
  for (std::size_t i = thread.depth; i != 0; --i) {
    if (Range& range = thread.ranges[i - 1]; !range.has_ended && is_wanted(range)) return &range;
  }
  return nullptr;
}

/// Takes out the ranges that have ended, by leaving all calls and entering the others' again.
bool make_room(Thread& thread) {
  if (thread.depth < thread.ranges.size()) return true;
  if (std::ranges::none_of(thread.ranges, &Range::has_ended)) return false;
  exit_calls(thread);
  thread.depth -= std::ranges::remove_if(thread.ranges, &Range::has_ended).size();
  for (Range& range : thread.open()) {
    if (is_call(range)) range.call = layermem_enter(range.place.layer, range.phase);
  }
  return true;
}

/// Inside a step or a phase, `step 3` is a solver's or a recurrent layer's. But started steps may overlap.
bool can_be_step(Thread& thread, bool is_started) {
  return nullptr == innermost(thread, [&](const Range& range) {
           return says_phase(range) || (range.kind == RangeKind::step && (!is_started || range.id == 0));
         });
}

bool takes_steps(Thread& thread) {
  Thread* first = nullptr;
  return stepping_thread.compare_exchange_strong(first, &thread) || first == &thread;
}

/// The ranges around a step turn out to be the training loop, and no layers.
void begin_step(Thread& thread, Range& range) {
  exit_calls(thread);
  for (Range& outer : thread.open()) {
    if (is_call(outer)) outer.kind = RangeKind::ignored;
  }
  range.ends_step = takes_steps(thread);
}

layermem_phase phase_of(RangeKind kind, layermem_phase outer) {
  switch (kind) {
    case RangeKind::forward:
      return outer == LAYERMEM_BACKWARD || outer == LAYERMEM_RECOMPUTE ? LAYERMEM_RECOMPUTE : LAYERMEM_FORWARD;
    case RangeKind::backward:
      return LAYERMEM_BACKWARD;
    case RangeKind::optimizer:
      return LAYERMEM_OPTIMIZER;
    case RangeKind::setup:
      return LAYERMEM_SETUP;
    default:
      return outer;
  }
}

void begin_call(Thread& thread, Range& range, Label label) {
  set(saw_layer);
  if (says_phase(range)) set(saw_phase);
  const Range* const phased = innermost(thread, says_phase);
  range.phase = phase_of(range.kind, phased == nullptr ? LAYERMEM_FORWARD : phased->phase);
  // A started range may overlap others by chance, so it is nobody's parent.
  const Range* const parent = innermost(thread, [](const Range& outer) { return is_call(outer) && outer.id == 0; });
  {
    const Pause pause;
    range.place = place_of(parent == nullptr ? Node::root : parent->place.node, label,
                           range.phase != LAYERMEM_FORWARD && range.phase != LAYERMEM_SETUP);
  }
  if (range.place.layer == 0 && range.phase == LAYERMEM_OPTIMIZER)
    range.place.layer = layermem_layer("(optimizer)", nullptr);
  range.call = layermem_enter(range.place.layer, range.phase);
}

/// Returns the id of a started one.
std::uint64_t begin(Domain domain, Meaning meaning, bool is_started) {
  set(saw_range);
  Thread* const thread = this_thread();
  if (thread == nullptr) return 0;
  const Lock lock(thread->mutex);
  if (!lock) return 0;
  std::uint32_t& dropped = thread->dropped[static_cast<std::size_t>(domain)];
  if ((!is_started && dropped != 0) || !make_room(*thread)) {
    if (!is_started) ++dropped;
    if (!was_too_deep.exchange(true))
      layermem_notice("a thread had over 256 NVTX ranges open, and further ones count for the innermost of those");
    return 0;
  }
  Range range{is_started ? ++thread->last_id : 0, domain, meaning.kind};
  if (range.kind == RangeKind::step && !can_be_step(*thread, is_started)) range.kind = RangeKind::ignored;
  if (range.kind == RangeKind::step) begin_step(*thread, range);
  if (is_call(range)) begin_call(*thread, range, meaning.label);
  thread->ranges[thread->depth++] = range;
  return range.id;
}

/// Returns whether a step is to end, which is done outside the lock.
bool finish(Thread& thread, Range* range) {
  if (range == nullptr) {
    count_unbalanced();
    return false;
  }
  range->has_ended = true;
  while (thread.depth != 0 && thread.ranges[thread.depth - 1].has_ended)
    exit_call(thread, thread.ranges[--thread.depth]);
  return range->ends_step;
}

void on_thread_end(void* /*unused*/) {
  Thread& thread = *own_thread;
  bool ends_step = false;
  if (const Lock lock(thread.mutex); lock) {
    exit_calls(thread);
    for (const Range& range : thread.open()) {
      if (range.id == 0 && !range.has_ended) count_unbalanced();
      ends_step |= range.ends_step && !range.has_ended;
    }
    thread.depth = 0;
    thread.dropped = {};
    thread.orphaned_id = thread.last_id;
  }
  if (ends_step) end_own_step();
  Thread* self = std::exchange(own_thread, nullptr);
  stepping_thread.compare_exchange_strong(self, nullptr);
  thread.is_taken = false;
}

void on_fork_in_child() {
  recover_names();
  for (Thread* thread = newest_thread; thread != nullptr; thread = thread->older) {
    if (std::exchange(thread->mutex.state, 0) != 0) thread->depth = 0;
    for (Range& range : thread->open()) range.call = no_call;  // they are in the parent's recording
  }
  stepping_thread = nullptr;
}

void watch_steps(layermem_edge edge) {
  if (edge == LAYERMEM_STEP_END && !is_ending_step) set(program_ends_steps);
}

}  // namespace

void prepare_ranges() {
  pthread_key_create(&thread_key, on_thread_end);
  pthread_atfork(nullptr, nullptr, on_fork_in_child);
  const layermem_observer observer{.size = sizeof observer, .on_edge = watch_steps};
  layermem_add_observer(&observer);
}

void push(Domain domain, Meaning meaning) { begin(domain, meaning, false); }

void pop(Domain domain) {
  Thread* const thread = this_thread();
  if (thread == nullptr) return;
  bool ends_step = false;
  if (const Lock lock(thread->mutex); lock) {
    if (std::uint32_t& dropped = thread->dropped[static_cast<std::size_t>(domain)]; dropped != 0) {
      --dropped;
      return;
    }
    ends_step = finish(*thread,
                       innermost(*thread, [&](const Range& range) { return range.id == 0 && range.domain == domain; }));
  }
  if (ends_step) end_own_step();
}

std::uint64_t start(Meaning meaning) { return begin({}, meaning, true); }

void end(std::uint64_t id) {
  if (id == 0) return;
  Thread* thread = own_thread != nullptr && own_thread->index == id >> count_bits ? own_thread : newest_thread.load();
  while (thread != nullptr && thread->index != id >> count_bits) thread = thread->older;
  if (thread == nullptr) return count_unbalanced();
  bool ends_step = false;
  if (const Lock lock(thread->mutex); lock) {
    if (id <= thread->orphaned_id) return;
    ends_step = finish(*thread, innermost(*thread, [&](const Range& range) { return range.id == id; }));
  }
  if (ends_step) end_own_step();
}

void mark(Meaning meaning) {
  if (meaning.kind != RangeKind::step) return;
  Thread* const thread = this_thread();
  if (thread == nullptr) return;
  bool ends_step = false;
  if (const Lock lock(thread->mutex); lock) ends_step = can_be_step(*thread, false) && takes_steps(*thread);
  if (ends_step) end_own_step();
}

Seen seen() { return {saw_range, saw_layer, saw_phase}; }

}  // namespace layermem::nvtx
