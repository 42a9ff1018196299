#include "ledger/block_table.hpp"

#include <algorithm>
#include <utility>

namespace layermem::ledger {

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
  const CallSlot slot =
      calls_.push({.token = token, .opened = changes_.next(), .thread = thread, .layer = layer, .phase = phase});
  if (slot == 0) return false;
  changes_.add({.bytes = static_cast<Bytes>(phase),
                .block = calls_[slot].parent,
                .layer = layer,
                .call = slot,
                .kind = Change::enter});
  return true;
}

void BlockTable::exit(ThreadId thread, std::uint64_t token) {
  const CallSlot slot = calls_.find(token, thread);
  const ThreadId owner = calls_[slot].thread;
  if (slot == 0 || owner != thread) ++quality_.unbalanced_calls;
  if (slot == 0) return;
  for (; calls_.innermost(owner) != slot; ++quality_.unbalanced_calls) close_innermost(owner);
  close_innermost(owner);
}

void BlockTable::end_thread(ThreadId thread) {
  for (; calls_.innermost(thread) != 0; ++quality_.unbalanced_calls) close_innermost(thread);
}

void BlockTable::end_all_threads() {
  for (const OpenCall& call : calls_.slots()) end_thread(call.thread);
}

void BlockTable::close_innermost(ThreadId thread) {
  const CallSlot slot = calls_.innermost(thread);
  if (calls_[slot].has_undecided) decide(slot);
  changes_.add({.call = slot, .kind = Change::exit});
  calls_.pop(thread);
}

// Roles

void BlockTable::end_step() {
  for (std::size_t slot = 1; slot < calls_.slots().size(); ++slot) decide(static_cast<CallSlot>(slot));
  step_start_ = changes_.next();
}

void BlockTable::leave_undecided() {
  if (calls_.threads_in_calls() == 0) return;
  for_each_part([&](SpaceId space, BlockPart& part) {
    if (!may_be_workspace(part)) return;
    relabel(space, part, part.layer, Role::undecided);
    calls_[part.call].has_undecided = true;
  });
}

void BlockTable::decide(CallSlot slot) {
  if (!std::exchange(calls_[slot].has_undecided, false)) return;
  for_each_part([&](SpaceId space, BlockPart& part) {
    if (part.role == Role::undecided && part.call == slot && !part.is(BlockPart::hidden)) {
      relabel(space, part, part.layer, role_after(calls_[slot].phase));
    }
  });
}

void BlockTable::declare(SpaceId space, Range range, LayerId layer, Role role) {
  bool seen = false;
  Bytes moved = 0;
  std::vector<Change> gains;
  for (const AllocatorKind allocator : {AllocatorKind::framework, AllocatorKind::system}) {
    BlockParts& parts = space_at(space).parts[allocator];
    if (moved == range.size()) break;
    for (const Address address : parts.cut_out(range)) {
      BlockPart& part = parts.at(address);
      if (part.is(BlockPart::hidden)) continue;
      seen = true;
      moved += part.bytes;
      if (!part.is(BlockPart::declared)) {
        relabel(space, part, layer, role);
        part.set(BlockPart::declared);
      } else if (part.layer != layer || part.role != role) {
        changes_.add(use(space, part, -part.bytes, open_maker(part)));
        part.layer = layer;
        part.role = role;
        part.set(BlockPart::redeclared);
        gains.push_back(use(space, part, part.bytes, open_maker(part)));
      }
    }
  }
  for (const Change& gain : gains) changes_.add(gain);
  if (!seen && range.size() != 0) ++quality_.unseen_declarations;
}

/// Holds from the part's birth, or from the last settling if that is later.
void BlockTable::relabel(SpaceId space, BlockPart& part, LayerId layer, Role role) {
  if (part.layer == layer && part.role == role) return;
  const bool in_place = part.birth > changes_.start() && !part.is(BlockPart::corrected);
  if (!in_place) correct_since_birth(space, part, Change::use, -part.bytes);
  part.layer = layer;
  part.role = role;
  if (in_place) {
    changes_.at(part.birth) = use(space, part, part.bytes, part.call);
  } else {
    correct_since_birth(space, part, Change::use, part.bytes);
  }
}

void BlockTable::correct_since_birth(SpaceId space, const BlockPart& part, Change::Kind kind, Bytes bytes) {
  const Position position = std::max(part.birth, changes_.start());
  const CallSlot call = position == part.birth ? part.call : open_maker(part);
  changes_.correct(position, kind == Change::use ? use(space, part, bytes, call) : of_segments(space, kind, bytes));
}

// Blocks

/// Returns false if it is the same block, which a second framework source names too.
bool BlockTable::end_stale(Table table, BlockParts::Entry* stale, Range range) {
  const bool same = table.allocator == AllocatorKind::framework && table.parts.block_around(range.begin) == range;
  if (same) return false;
  ++quality_.missed_frees;
  end_block(table.space, table.allocator, stale);
  return true;
}

void BlockTable::free_rare(SpaceId space, AllocatorKind allocator, Address address, BlockParts::Entry* first) {
  std::map<Address, Address>& absorbed = spaces_[space].absorbed;
  if (first != nullptr && !first->value.is(BlockPart::interior)) {
    end_block(space, allocator, first);
  } else if (allocator == AllocatorKind::framework && absorbed.contains(address)) {
    release(space, {address, absorbed.extract(address).mapped()}, false);
  } else {
    ++quality_.unknown_frees;
  }
}

void BlockTable::unmap(SpaceId space, Range range) {
  BlockParts& parts = space_at(space).parts[AllocatorKind::system];
  for (const Address address : parts.cut_out(range)) {
    end_part(space, address, parts.at(address));
    parts.erase(parts.find(address));
  }
  // What is left after the hole is a block of its own.
  if (BlockParts::Entry* rest = parts.find(range.end)) rest->value.clear(BlockPart::interior);
}

void BlockTable::end_block(SpaceId space, AllocatorKind allocator, BlockParts::Entry* first) {
  BlockParts& parts = spaces_[space].parts[allocator];
  for (BlockParts::Entry* entry = first; entry != nullptr;) {
    const Address next = entry->address + entry->value.bytes;
    const bool continued = entry->value.is(BlockPart::continued);
    end_part(space, entry->address, entry->value);
    parts.erase(entry);
    entry = continued && parts.continues_at(next) ? parts.find(next) : nullptr;
  }
}

void BlockTable::end_part(SpaceId space, Address address, BlockPart& part) {
  if (part.is(BlockPart::backs_segment)) release(space, Range::of(address, part.bytes), false);
  if (part.is(BlockPart::hidden)) return;
  end_use(space, part);
  if (part.is(BlockPart::pooled)) changes_.add(of_segments(space, Change::pool, -part.bytes));
}

// Questions

std::optional<LayerId> BlockTable::owner_of(SpaceId space, Range range) {
  std::optional<LayerId> owner;
  Bytes counted = 0;
  for (const AllocatorKind allocator : {AllocatorKind::framework, AllocatorKind::system}) {
    BlockParts& parts = space_at(space).parts[allocator];
    for (const Address address : parts.overlapping(range)) {
      const BlockPart& part = parts.at(address);
      if (part.is(BlockPart::hidden)) continue;
      counted += range.within(Range::of(address, part.bytes)).size();
      if (!owner) owner = part.layer;
    }
    if (counted >= range.size()) return owner;
  }
  return std::nullopt;
}

Bytes BlockTable::outside_framework(SpaceId space) {
  Bytes bytes = 0;
  space_at(space).parts[AllocatorKind::system].for_each(
      [&](Address /*address*/, const BlockPart& part) { bytes += part.is(BlockPart::hidden) ? 0 : part.bytes; });
  return bytes;
}

std::size_t BlockTable::part_count() const {
  std::size_t count = 0;
  for (const Space& space : spaces_) {
    count += space.parts[AllocatorKind::system].size() + space.parts[AllocatorKind::framework].size();
  }
  return count;
}

std::vector<Change> BlockTable::holdings() {
  std::vector<Change> held;
  for_each_part([&](SpaceId space, const BlockPart& part) {
    if (!part.is(BlockPart::hidden)) held.push_back(use(space, part, part.bytes, 0));
  });
  return held;
}

}  // namespace layermem::ledger
