// The hooks of the C API: each appends one event.
#include <layermem/layermem.h>
#include <layermem/source.h>

#include "api/control.hpp"
#include "api/guarded.hpp"
#include "api/loggers.hpp"
#include "api/observers.hpp"
#include "journal/packing.hpp"
#include "recorder/code_sites.hpp"
#include "recorder/openmp.hpp"
#include "recorder/recorder.hpp"

namespace {

using namespace layermem::api;
using layermem::journal::Event, layermem::journal::Kind;
using namespace layermem::recorder;

/// A call is named by its thread, and below that by the thread's count of calls.
constexpr unsigned count_bits = 40;

/// A thread's first calls each look for OpenMP runtimes, which frameworks load late; after that, only ends of steps do.
constexpr std::uint64_t early_calls = 4096;

/// Touching a block of this size takes far longer than looking at the clock.
constexpr size_t large_block = 1U << 18U;

bool follows_memory() { return is_recording() && this_thread.pauses == 0; }

/// Out of range, it becomes a value that the ledger rejects.
std::uint8_t narrow(int value) { return value < 0 || value > UINT8_MAX ? UINT8_MAX : static_cast<std::uint8_t>(value); }

[[gnu::always_inline]] inline Event range_event(Kind kind, layermem_space space, const void* address, size_t bytes,
                                                std::uint32_t subject, std::uint8_t detail) {
  return {reinterpret_cast<std::uintptr_t>(address),
          bytes,
          {subject, space <= UINT8_MAX ? kind : Kind::dropped, static_cast<std::uint8_t>(space), detail}};
}

[[gnu::always_inline]] inline void record_range(Kind kind, layermem_space space, const void* address, size_t bytes,
                                                std::uint32_t subject = 0, std::uint8_t detail = 0,
                                                bool may_use_spare = false) {
  record(range_event(kind, space, address, bytes, subject, detail), may_use_spare);
}

[[gnu::always_inline]] inline void record_owned(Kind kind, layermem_space space, const void* address, size_t bytes,
                                                std::uint32_t site = this_thread.site, bool may_use_spare = false) {
  const Event event = range_event(kind, space, address, bytes, this_thread.id, is_openmp_worker() ? 1 : 0);
  record(layermem::journal::with_site(event, site), may_use_spare);
  if (bytes >= large_block) beat_if_due(time_on(CLOCK_MONOTONIC_COARSE));
}

void end_thread(void* /*unused*/) {
  if (this_thread.inside != 0) has_jumped_out(UINTPTR_MAX);  // it was cancelled in a hook
  if (is_recording()) record({.stamp = {this_thread.id, Kind::end_thread}});
}

void introduce_thread(layermem_phase phase) {
  // An adapter may find a recomputation only inside its framework's allocator. A thread that loads a library may be
  // waiting for that allocator's lock, with the loader's.
  const bool may_use_loader = phase != LAYERMEM_RECOMPUTE;
  guarded([&] {
    Recorder::instance().participate();
    if (may_use_loader) find_openmp_runtimes();
  });
  if (may_use_loader) attach();
  if (this_thread.id != 0) return;
  static constinit std::atomic<std::uint32_t> threads = 0;
  while (this_thread.id == 0) this_thread.id = ++threads;
  // A key, because the destructor of a thread_local would allocate.
  static const pthread_key_t key = [] {
    pthread_key_t created{};
    pthread_key_create(&created, end_thread);
    return created;
  }();
  const OwnWork own;
  pthread_setspecific(key, &this_thread);
}

/// Apart from its hook, so that one that is not recording saves no registers.
[[gnu::noinline]] layermem_call record_enter(uint32_t layer, layermem_phase phase) {
  if (this_thread.calls < early_calls || gate.awaits_participation.load(std::memory_order_relaxed)) [[unlikely]] {
    with_cancel_deferred([phase] { introduce_thread(phase); });
  }
  const layermem_call call = (layermem_call{this_thread.id} << count_bits) + ++this_thread.calls;
  if (observers.any()) observers.enter(call, layer, phase);
  const std::int64_t now = time_on(CLOCK_MONOTONIC);
  record(layermem::journal::enter_event(call, layer, this_thread.id, narrow(phase), now));
  beat_if_due(now);
  return call;
}

void record_exit(layermem_call call, std::uint32_t thread) {
  record({call, static_cast<std::uint64_t>(time_on(CLOCK_MONOTONIC)), {thread, Kind::exit}});
}

[[gnu::noinline]] void record_failure(layermem_space space, size_t bytes, std::uint32_t site) {
  if (space == LAYERMEM_HOST) guarded([] { Recorder::instance().read_host_memory(false, false); });
  record_owned(Kind::failure, space, nullptr, bytes, site);
}

[[gnu::always_inline]] inline void record_from(layermem_space space, const void* address, size_t bytes,
                                               const void* caller, bool is_mapping) {
  if (!follows_memory()) return;
  const std::uint32_t site = this_thread.site != 0 ? this_thread.site : site_of_code(caller, !is_mapping);
  if (address == nullptr) return record_failure(space, bytes, site);
  record_owned(Kind::system_alloc, space, address, bytes, site, is_mapping);
}

void record_link(layermem::journal::Link link, layermem_space space, const void* address) {
  if (!follows_memory() || space > UINT8_MAX) return;
  record({reinterpret_cast<std::uintptr_t>(address),
          0,
          {this_thread.id, Kind::link, static_cast<std::uint8_t>(space), static_cast<std::uint8_t>(link)}});
}

}  // namespace

#undef layermem_enter
#undef layermem_exit
#undef layermem_on_alloc
#undef layermem_on_free

layermem_call layermem_enter(uint32_t layer, layermem_phase phase) {
  return is_recording_again() ? record_enter(layer, phase) : LAYERMEM_UNRECORDED_CALL;
}

void layermem_exit(layermem_call call) {
  if (call == LAYERMEM_UNRECORDED_CALL) return;
  if (is_recording()) record_exit(call, this_thread.id);
  if (observers.any() && this_thread.inside == 0) observers.exit(call);
}

void layermem_exit_for_thread(layermem_call call) {
  if (!is_recording() || call == LAYERMEM_UNRECORDED_CALL) return;
  record_exit(call, call >> count_bits);
  observers.exit(call);
}

void layermem_no_backward(void) {
  if (is_recording()) record({.stamp = {this_thread.id, Kind::no_backward}});
}

void layermem_on_input(layermem_space space, const void* address) {
  record_link(layermem::journal::Link::input, space, address);
}

void layermem_on_output(layermem_space space, const void* address) {
  record_link(layermem::journal::Link::output, space, address);
}

void layermem_no_replay(void) { record_link(layermem::journal::Link::no_replay, LAYERMEM_HOST, nullptr); }
void layermem_on_node(void) { record_link(layermem::journal::Link::node, LAYERMEM_HOST, nullptr); }

void layermem_end_step(void) {
  if (!is_recording_again()) return;
  with_cancel_deferred([] {
    before_edge(LAYERMEM_STEP_END);
    guarded([] {
      std::optional<Ended> ended;
      Recorder::instance().end_step(has_loggers() ? &ended.emplace() : nullptr);
      find_openmp_runtimes();
      if (ended) collect_records(*ended, false);
    });
    deliver_records(false);
  });
}

void layermem_on_alloc(layermem_space space, const void* address, size_t bytes) {
  if (follows_memory() && address != nullptr) record_owned(Kind::alloc, space, address, bytes);
}

void layermem_on_free(layermem_space space, const void* address) {
  if (follows_memory() && address != nullptr) record_range(Kind::free, space, address, 0);
}

void layermem_on_pool_alloc(layermem_space space, const void* address, size_t bytes) {
  if (follows_memory() && address != nullptr) record_range(Kind::pooled, space, address, bytes);
  layermem_on_alloc(space, address, bytes);
}

void layermem_on_failure(layermem_space space, size_t bytes) {
  if (follows_memory()) record_failure(space, bytes, this_thread.site);
}

void layermem_on_segment_alloc(layermem_space space, const void* address, size_t bytes) {
  layermem_on_segment_alloc_for(space, address, bytes, 0, 0, 0);
}

void layermem_on_segment_alloc_for(layermem_space space, const void* address, size_t bytes, uint32_t stream,
                                   uint32_t pool, unsigned flags) {
  if (!follows_memory()) return;
  if (space > UINT8_MAX) return record({.stamp = {.kind = Kind::dropped}});
  record(layermem::journal::segment_event(space, reinterpret_cast<std::uintptr_t>(address), bytes,
                                          {stream, pool, static_cast<std::uint8_t>(flags)}));
}

void layermem_on_segment_free(layermem_space space, const void* address, size_t bytes) {
  if (follows_memory()) record_range(Kind::segment_free, space, address, bytes);
}

void layermem_declare(layermem_space space, const void* address, size_t bytes, uint32_t layer, layermem_role role) {
  if (is_recording()) record_range(Kind::declare, space, address, bytes, layer, narrow(role));
}

int layermem_wants_sites(void) { return wants_sites() ? 1 : 0; }

uint32_t layermem_set_site(uint32_t site) {
  return std::exchange(this_thread.site, site >> layermem::journal::site_bits == 0 ? site : 0);
}

void layermem_set_shape(layermem_space space, const void* address, const char* dtype, size_t dimensions,
                        const int64_t* shape) {
  if (!follows_memory() || address == nullptr) return;
  if (space > UINT8_MAX || dtype == nullptr || dimensions > LAYERMEM_MAX_DIMENSIONS ||
      (shape == nullptr && dimensions != 0)) {
    return record({.stamp = {.kind = Kind::dropped}});
  }
  layermem::journal::write_shape(space, reinterpret_cast<std::uintptr_t>(address), dtype, {shape, dimensions},
                                 [](const Event& event) { record(event); });
}

void layermem_on_system_alloc(layermem_space space, const void* address, size_t bytes) {
  if (follows_memory()) record_owned(Kind::system_alloc, space, address, bytes);
}

void layermem_on_system_free(layermem_space space, const void* address) {
  if (follows_memory()) record_range(Kind::system_free, space, address, 0);
}

void layermem_on_system_map(layermem_space space, const void* address, size_t bytes) {
  if (follows_memory()) record_owned(Kind::system_alloc, space, address, bytes, this_thread.site, true);
}

void layermem_on_system_alloc_from(layermem_space space, const void* address, size_t bytes, const void* caller) {
  record_from(space, address, bytes, caller, false);
}

void layermem_on_system_map_from(layermem_space space, const void* address, size_t bytes, const void* caller) {
  record_from(space, address, bytes, caller, true);
}

void layermem_on_unload(void) {
  if (gate.ring.is_open()) forget_callers();
}

void layermem_on_system_unmap(layermem_space space, const void* address, size_t bytes) {
  if (follows_memory()) record_range(Kind::system_unmap, space, address, bytes, 0, 0, true);
}

void layermem_undo_system_free(layermem_space space, const void* address, size_t bytes) {
  if (!follows_memory()) return;
  bool cancelled = false;
  guarded([&] {
    cancelled =
        Recorder::instance().cancel_free(static_cast<std::uint8_t>(space), reinterpret_cast<std::uintptr_t>(address));
  });
  if (!cancelled) layermem_on_system_alloc(space, address, bytes);
}

void layermem_undo_system_alloc(layermem_space space, const void* address) {
  if (follows_memory()) record_range(Kind::system_undo, space, address, 0);
}

void layermem_on_system_move(layermem_space space, const void* from, const void* to) {
  if (follows_memory()) record_range(Kind::system_move, space, from, reinterpret_cast<std::uintptr_t>(to));
}

void layermem_on_pooled_charge(layermem_space space, size_t bytes, size_t cached) {
  if (is_recording())
    record_range(Kind::charge, space, reinterpret_cast<const void*>(cached), bytes, 0,
                 static_cast<std::uint8_t>(layermem::journal::ChargeDetail::cached_by_driver));
}

void layermem_on_capacity(layermem_space space, size_t bytes) {
  if (is_recording())
    record_range(Kind::limit, space, nullptr, bytes, 0, static_cast<std::uint8_t>(layermem::LimitKind::device));
}

void layermem_on_allocator_cap(layermem_space space, size_t bytes) {
  if (is_recording())
    record_range(Kind::limit, space, nullptr, bytes, 0, static_cast<std::uint8_t>(layermem::LimitKind::allocator));
}

void layermem_on_charge(layermem_space space, size_t bytes) {
  if (is_recording()) record_range(Kind::charge, space, nullptr, bytes);
}

int layermem_lock(layermem_mutex* mutex) {
  if (lock(*mutex)) return 0;
  close_gate_if_forked();
  if (is_recording()) gate.ring.lose_event();
  return -1;
}

void layermem_unlock(layermem_mutex* mutex) { unlock(*mutex); }

void layermem_pause(void) { ++this_thread.pauses; }

void layermem_resume(void) {
  if (this_thread.pauses != 0) --this_thread.pauses;
}
