#include "ledger/block_table.hpp"

#include "model/figure_fields.hpp"
#include "support/variables.hpp"

#include <algorithm>
#include <utility>

namespace layermem::ledger {
namespace {

const std::vector<OpenCall>& checked_calls(const StoredBlockTable& stored, std::size_t layers) {
  const std::vector<OpenCall>& calls = stored.calls;
  const auto sound = [&](const OpenCall& call) {
    if (call.layer >= layers || call.parent >= calls.size()) return false;
    const OpenCall& parent = calls[call.parent];
    return call.parent == no_call ||
           (parent.opened != 0 && parent.opened < call.opened && parent.thread == call.thread);
  };
  if (calls.empty() || calls.front().opened != 0 || !std::ranges::all_of(calls, sound)) throw Error("a broken call");
  return calls;
}

}  // namespace

template <class Visit>
void BlockTable::for_each_part(Visit&& visit) {
  for (std::size_t space = 0; space < spaces_.size(); ++space) {
    for (BlockParts& parts : spaces_[space].parts.values) {
      parts.for_each([&](Address /*address*/, BlockPart& part) { visit(static_cast<SpaceId>(space), part); });
    }
  }
}

// Calls

bool BlockTable::enter(ThreadId thread, std::uint64_t token, LayerId layer, Phase phase) {
  const CallSlot slot = owners_.calls.push(
      {.token = token, .opened = owners_.changes.next(), .thread = thread, .layer = layer, .phase = phase});
  if (slot == no_call) return false;
  owners_.changes.add(
      Change::of_enter(slot, layer, phase, owners_.calls[slot].parent, owners_.changes.next(), owners_.now, thread));
  return true;
}

void BlockTable::exit(ThreadId thread, std::uint64_t token) {
  const CallSlot slot = owners_.calls.find(token, thread);
  const ThreadId owner = owners_.calls[slot].thread;
  if (slot == no_call || owner != thread) ++owners_.quality.unbalanced_calls;
  if (slot == no_call) return;
  for (; owners_.calls.innermost(owner) != slot; ++owners_.quality.unbalanced_calls) close_innermost(owner);
  close_innermost(owner);
}

void BlockTable::end_thread(ThreadId thread) {
  for (; owners_.calls.innermost(thread) != no_call; ++owners_.quality.unbalanced_calls) close_innermost(thread);
}

void BlockTable::end_all_threads() {
  for (const OpenCall& call : owners_.calls.slots()) end_thread(call.thread);
}

void BlockTable::close_innermost(ThreadId thread) {
  const CallSlot slot = owners_.calls.innermost(thread);
  if (owners_.calls[slot].has_undecided) decide(slot);
  owners_.changes.add(Change::of_exit(slot, owners_.now));
  owners_.calls.pop(thread);
}

// Roles

void BlockTable::end_step() {
  for (std::size_t slot = 1; slot < owners_.calls.slots().size(); ++slot) decide(static_cast<CallSlot>(slot));
  owners_.step_start = owners_.changes.next();
}

void BlockTable::leave_undecided() {
  if (owners_.calls.threads_in_calls() == 0) return;
  for_each_part([&](SpaceId space, BlockPart& part) {
    if (!owners_.may_be_workspace(part)) return;
    owners_.relabel(space, part, part.layer, Role::undecided);
    owners_.calls[part.call].has_undecided = true;
  });
}

void BlockTable::decide(CallSlot slot) {
  if (!std::exchange(owners_.calls[slot].has_undecided, false)) return;
  for_each_part([&](SpaceId space, BlockPart& part) {
    if (part.role == Role::undecided && part.call == slot && !part.is(BlockPart::hidden)) {
      owners_.relabel(space, part, part.layer, role_after(owners_.calls[slot].phase));
    }
  });
}

std::size_t BlockTable::part_count() const {
  std::size_t count = 0;
  for (const SpaceTables& space : spaces_) {
    count += space.parts[AllocatorKind::system].size() + space.parts[AllocatorKind::framework].size();
  }
  return count;
}

std::vector<Change> BlockTable::holdings() {
  std::vector<Change> held;
  for (std::size_t space = 0; space < spaces_.size(); ++space) {
    for_each_holding(static_cast<SpaceId>(space),
                     [&](const Change& change, bool /*is_split*/) { held.push_back(change); });
  }
  return held;
}

void BlockTable::for_each_holding(SpaceId space, absl::FunctionRef<void(const Change&, bool)> visit) {
  if (space >= spaces_.size()) return;
  for (BlockParts& parts : spaces_[space].parts.values) {
    parts.for_each([&](Address /*address*/, const BlockPart& part) {
      if (part.is(BlockPart::hidden) || part.bytes == 0) return;
      visit(Attribution::use(space, part, part.bytes, no_call), part.is(BlockPart::continued | BlockPart::interior));
    });
  }
}

std::vector<Change> BlockTable::segments() {
  std::vector<Change> all;
  for (std::size_t space = 0; space < spaces_.size(); ++space)
    spaces_[space].reported.list(static_cast<SpaceId>(space), all);
  return all;
}

std::vector<Change> BlockTable::pooled() {
  std::vector<Change> all;
  for (std::size_t space = 0; space < spaces_.size(); ++space) {
    if (spaces_[space].segments.ends.empty()) continue;
    spaces_[space].parts[AllocatorKind::framework].for_each([&](Address address, const BlockPart& part) {
      if (part.is(BlockPart::pooled))
        all.push_back(Change::of_pooled(static_cast<SpaceId>(space), part.birth, address, part.bytes));
    });
  }
  return all;
}

// In a saved state

BlockTable::BlockTable(const StoredBlockTable& stored, std::span<const StoredParts> parts, std::size_t layers,
                       const Quality& quality)
    : owners_{Calls(checked_calls(stored, layers)), Changes(stored.next), stored.step_start, quality, stored.now},
      most_blocks_(stored.most_blocks != 0 ? stored.most_blocks : default_most_blocks) {
  const auto restore = [&](const std::vector<StoredPart>& from, BlockParts& into) {
    for (const auto& [address, part] : from) {
      if (address == 0 || part.layer >= layers || part.call >= stored.calls.size() || !is_known(part.role) ||
          part.birth >= stored.next || part.bytes < 0) {
        throw Error("a broken block");
      }
      into.insert(address).first->value = part;
    }
  };
  for (const StoredSpace& from : stored.spaces) {
    SpaceTables& space = spaces_.emplace_back();
    space.parts[AllocatorKind::system].reserve(from.system.size());
    space.parts[AllocatorKind::framework].reserve(from.framework.size());
    restore(from.system, space.parts[AllocatorKind::system]);
    restore(from.framework, space.parts[AllocatorKind::framework]);
    space.segments.ends = from.segments;
    space.inner_segments.ends = from.inner_segments;
    space.absorbed = from.absorbed;
    space.freed_gradients.ends = from.freed_gradients;
    space.reported.by_begin = from.reported;
    for (const auto& [begin, segment] : from.reported) {
      if (!is_sound(begin, segment.end - begin)) throw Error("a broken segment");
      if (segment.pool != 0) space.reported.private_bytes += Range{begin, segment.end}.size();
    }
  }
  const auto table_of = [&](const StoredParts& some) -> BlockParts& {
    if (some.space >= spaces_.size()) throw Error("a broken block");
    return spaces_[some.space].parts[some.of_framework ? AllocatorKind::framework : AllocatorKind::system];
  };
  // Each growth of a table hashes all its entries again, so it is sized once.
  std::map<BlockParts*, std::size_t> counts;
  for (const StoredParts& some : parts) counts[&table_of(some)] += some.parts.size();
  for (const auto& [table, count] : counts) table->reserve(count);
  for (const StoredParts& some : parts) restore(some.parts, table_of(some));
}

[[gnu::cold]] StoredBlockTable BlockTable::store() {
  StoredBlockTable stored{{},         owners_.calls.slots(), owners_.changes.next(), owners_.step_start, most_blocks_,
                          owners_.now};
  for (SpaceTables& space : spaces_)
    stored.spaces.push_back({{},
                             {},
                             space.segments.ends,
                             space.inner_segments.ends,
                             space.absorbed,
                             space.reported.by_begin,
                             space.freed_gradients.ends});
  return stored;
}

void BlockTable::store_parts(const std::function<void(const StoredParts&)>& take) {
  for (std::size_t space = 0; space < spaces_.size(); ++space) {
    for (const AllocatorKind allocator : {AllocatorKind::system, AllocatorKind::framework}) {
      StoredParts some{static_cast<SpaceId>(space), allocator == AllocatorKind::framework};
      spaces_[space].parts[allocator].for_each([&](Address address, const BlockPart& part) {
        some.parts.push_back({address, part});
        if (some.parts.size() < StoredParts::most) return;
        take(some);
        some.parts.clear();
      });
      if (!some.parts.empty()) take(some);
    }
  }
}

}  // namespace layermem::ledger
