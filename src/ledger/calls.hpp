// The calls that are open on each thread.
#pragma once

#include "ledger/change.hpp"

#include <absl/container/flat_hash_map.h>

#include <vector>

namespace layermem::ledger {

struct OpenCall {
  std::uint64_t token = 0;
  Position opened = 0;  // 0 if the slot is free
  ThreadId thread{};
  LayerId layer{};
  CallSlot parent{};
  Phase phase{};
  bool has_undecided = false;
};
void fields(OpenCall& v, auto&& f) {
  f(1, v.token), f(2, v.opened), f(3, v.thread), f(4, v.layer), f(5, v.parent), f(6, v.phase), f(7, v.has_undecided);
}

/// The role of a block that outlives the call that made it.
inline Role role_after(Phase phase) {
  static constexpr std::array by_phase{Role::other, Role::activation, Role::activation_gradient, Role::optimizer_state,
                                       Role::activation};
  return by_phase[static_cast<std::size_t>(phase)];
}

class Calls {
 public:
  /// The slot `no_call` has the layer `(outside)`, and is never open.
  explicit Calls(std::vector<OpenCall> slots = {{}});

  OpenCall& operator[](CallSlot slot) { return slots_[slot]; }
  [[nodiscard]] const std::vector<OpenCall>& slots() const { return slots_; }

  [[nodiscard, gnu::always_inline]] CallSlot innermost(ThreadId thread) const {
    return thread == latest_thread_ ? latest_innermost_ : others_.empty() ? no_call : innermost_of_other(thread);
  }

  [[nodiscard]] std::size_t threads_in_calls() const { return others_.size() + (latest_innermost_ == no_call ? 0 : 1); }

  /// The call that owns what `thread` allocates.
  [[nodiscard, gnu::always_inline]] CallSlot owner(ThreadId thread, bool openmp_worker) const {
    const CallSlot own = innermost(thread);
    if (own != no_call || !openmp_worker || threads_in_calls() != 1) return own;
    return others_.empty() ? latest_innermost_ : others_.begin()->second;
  }

  /// Whether the call that had `slot` at `position` is still open.
  [[nodiscard]] bool still_open(CallSlot slot, Position position) const {
    return slots_[slot].opened != 0 && slots_[slot].opened < position;
  }

  /// The open call with this token, on any thread; or `no_call`.
  [[nodiscard]] CallSlot find(std::uint64_t token, ThreadId likely_thread) const;

  /// Sets the parent. Returns `no_call` if too many calls are open.
  CallSlot push(OpenCall call);
  void pop(ThreadId thread);

 private:
  void set_innermost(ThreadId thread, CallSlot slot) {
    if (thread != latest_thread_) [[unlikely]] {
      switch_to(thread);
    }
    latest_innermost_ = slot;
  }
  [[gnu::noinline]] void switch_to(ThreadId thread);
  [[nodiscard, gnu::noinline]] CallSlot innermost_of_other(ThreadId thread) const;

  std::vector<OpenCall> slots_;
  std::vector<CallSlot> free_;
  // The innermost calls: of the thread that entered or exited last, and of the others that have one open.
  ThreadId latest_thread_{};
  CallSlot latest_innermost_{};
  absl::flat_hash_map<ThreadId, CallSlot> others_;
};

}  // namespace layermem::ledger
