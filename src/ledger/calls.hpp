// The calls that are open on each thread.
#pragma once

#include "ledger/changes.hpp"

#include <absl/container/flat_hash_map.h>

#include <tuple>
#include <vector>

namespace layermem::ledger {

using ThreadId = std::uint32_t;

struct OpenCall {
  std::uint64_t token = 0;
  Position opened = 0;  // 0 if the slot is free
  ThreadId thread = 0;
  LayerId layer = 0;
  CallSlot parent = 0;
  Phase phase{};
  bool has_undecided = false;
};
inline auto fields(OpenCall& v) {
  return std::tie(v.token, v.opened, v.thread, v.layer, v.parent, v.phase, v.has_undecided);
}

/// The role of a block that outlives the call that made it.
inline Role role_after(Phase phase) {
  static constexpr std::array by_phase{Role::other, Role::activation, Role::activation_gradient, Role::optimizer_state,
                                       Role::activation};
  return by_phase[static_cast<std::size_t>(phase)];
}

class Calls {
 public:
  /// Slot 0 stands for no call: layer `(outside)`, never open.
  explicit Calls(std::vector<OpenCall> slots = {{}});

  OpenCall& operator[](CallSlot slot) { return slots_[slot]; }
  [[nodiscard]] const std::vector<OpenCall>& slots() const { return slots_; }

  [[nodiscard, gnu::always_inline]] CallSlot innermost(ThreadId thread) const {
    return thread == latest_thread_ ? latest_innermost_ : others_.empty() ? 0 : innermost_of_other(thread);
  }

  [[nodiscard]] std::size_t threads_in_calls() const { return others_.size() + (latest_innermost_ == 0 ? 0 : 1); }

  /// The call that owns what `thread` allocates.
  [[nodiscard, gnu::always_inline]] CallSlot owner(ThreadId thread, bool openmp_worker) const {
    const CallSlot own = innermost(thread);
    if (own != 0 || !openmp_worker || threads_in_calls() != 1) return own;
    return others_.empty() ? latest_innermost_ : others_.begin()->second;
  }

  /// Whether the call that had `slot` at `position` is still open.
  [[nodiscard]] bool still_open(CallSlot slot, Position position) const {
    return slots_[slot].opened != 0 && slots_[slot].opened < position;
  }

  /// The open call with this token, on any thread; 0 if there is none.
  [[nodiscard]] CallSlot find(std::uint64_t token, ThreadId likely_thread) const;

  /// Sets the parent. Returns 0 if too many calls are open.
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
  ThreadId latest_thread_ = 0;
  CallSlot latest_innermost_ = 0;
  absl::flat_hash_map<ThreadId, CallSlot> others_;
};

}  // namespace layermem::ledger
