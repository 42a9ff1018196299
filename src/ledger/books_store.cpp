// The block table in a saved state.
#include "ledger/block_table.hpp"
#include "model/figure_fields.hpp"
#include "support/variables.hpp"

#include <layermem/report.hpp>

namespace layermem::ledger {
namespace {

const std::vector<OpenCall>& checked_calls(const StoredBlockTable& stored, std::size_t layers) {
  const std::vector<OpenCall>& calls = stored.calls;
  const auto sound = [&](const OpenCall& call) {
    if (call.layer >= layers || call.parent >= calls.size()) return false;
    const OpenCall& parent = calls[call.parent];
    return call.parent == 0 || (parent.opened != 0 && parent.opened < call.opened && parent.thread == call.thread);
  };
  if (calls.empty() || calls.front().opened != 0 || !std::ranges::all_of(calls, sound)) throw Error("a broken call");
  return calls;
}

}  // namespace

BlockTable::BlockTable(const StoredBlockTable& stored, std::span<const StoredParts> parts, std::size_t layers,
                       const Quality& quality)
    : calls_(checked_calls(stored, layers)),
      changes_(stored.next),
      step_start_(stored.step_start),
      quality_(quality),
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
    Space& space = spaces_.emplace_back();
    space.parts[AllocatorKind::system].reserve(from.system.size());
    space.parts[AllocatorKind::framework].reserve(from.framework.size());
    restore(from.system, space.parts[AllocatorKind::system]);
    restore(from.framework, space.parts[AllocatorKind::framework]);
    space.segments.ends = from.segments;
    space.inner_segments.ends = from.inner_segments;
    space.absorbed = from.absorbed;
  }
  // They come in the order of their slots, which would crowd one end of a table that is still growing.
  const auto table_of = [&](const StoredParts& some) -> BlockParts& {
    if (some.space >= spaces_.size()) throw Error("a broken block");
    return spaces_[some.space].parts[some.of_framework ? AllocatorKind::framework : AllocatorKind::system];
  };
  std::map<BlockParts*, std::size_t> counts;
  for (const StoredParts& some : parts) counts[&table_of(some)] += some.parts.size();
  for (const auto& [table, count] : counts) table->reserve(count);
  for (const StoredParts& some : parts) restore(some.parts, table_of(some));
}

StoredBlockTable BlockTable::store() {
  StoredBlockTable stored{{}, calls_.slots(), changes_.next(), step_start_, most_blocks_};
  for (Space& space : spaces_)
    stored.spaces.push_back({{}, {}, space.segments.ends, space.inner_segments.ends, space.absorbed});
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
