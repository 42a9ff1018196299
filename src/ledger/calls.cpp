#include "ledger/calls.hpp"

#include <algorithm>

namespace layermem::ledger {

Calls::Calls(std::vector<OpenCall> slots) : slots_(std::move(slots)) {
  for (std::size_t slot = 1; slot < slots_.size(); ++slot) {
    const OpenCall& call = slots_[slot];
    if (call.opened == 0) {
      free_.push_back(static_cast<CallSlot>(slot));
    } else if (call.opened > slots_[innermost(call.thread)].opened) {
      set_innermost(call.thread, static_cast<CallSlot>(slot));
    }
  }
}

CallSlot Calls::find(std::uint64_t token, ThreadId likely_thread) const {
  const auto matches = [&](const OpenCall& call) { return call.opened != 0 && call.token == token; };
  if (const CallSlot slot = innermost(likely_thread); matches(slots_[slot])) return slot;
  const auto found = std::ranges::find_if(slots_, matches);
  return static_cast<CallSlot>(found == slots_.end() ? 0 : found - slots_.begin());
}

CallSlot Calls::push(OpenCall call) {
  if (free_.empty()) {
    if (slots_.size() > UINT16_MAX) return no_call;
    free_.push_back(static_cast<CallSlot>(slots_.size()));
    slots_.emplace_back();
  }
  const CallSlot slot = free_.back();
  free_.pop_back();
  call.parent = innermost(call.thread);
  slots_[slot] = call;
  set_innermost(call.thread, slot);
  return slot;
}

void Calls::pop(ThreadId thread) {
  const CallSlot slot = innermost(thread);
  set_innermost(thread, slots_[slot].parent);
  slots_[slot] = {};
  free_.push_back(slot);
}

CallSlot Calls::innermost_of_other(ThreadId thread) const {
  const auto found = others_.find(thread);
  return found == others_.end() ? no_call : found->second;
}

void Calls::switch_to(ThreadId thread) {
  if (latest_innermost_ != no_call) others_[latest_thread_] = latest_innermost_;
  others_.erase(thread);
  latest_thread_ = thread;
}

}  // namespace layermem::ledger
