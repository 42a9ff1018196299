#include "sources/cuda/allocations.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace layermem::gpu {
namespace {

const void* pointer(Allocations::Key address) { return reinterpret_cast<const void*>(address); }

}  // namespace

void Allocations::watch(layermem_space space) {
  if (watched_.insert(space).second) layermem_add_source(space, "cupti", 0);
}

Allocations::Key Allocations::made_up_address(std::size_t bytes) {
  return std::exchange(next_made_up_, next_made_up_ + bytes + 1);
}

void Allocations::report_new(const Block& block) {
  watch(block.space);
  report(layermem_on_system_alloc_from, block.space, pointer(block.address), block.bytes, block.caller.address());
}

void Allocations::add(Key address, std::size_t bytes, layermem_space space, const void* context) {
  if (address != 0) report_new(blocks_[address] = {space, address, bytes, context, Caller::of_this_thread()});
}

void Allocations::add_by_handle(Key handle, std::size_t bytes, layermem_space space, const void* context) {
  report_new(blocks_[handle] = {space, made_up_address(bytes), bytes, context, Caller::of_this_thread()});
}

Allocations::Undo Allocations::free(Key key, layermem_space space) {
  const auto node = blocks_.extract(key);
  if (node.empty()) {
    if (key != 0) report(layermem_on_system_free, space, pointer(made_up_address(0)));
    return {};
  }
  const Block block = node.mapped();
  report(layermem_on_system_free, block.space, pointer(block.address));
  return [this, key, block] {
    blocks_[key] = block;
    report(layermem_undo_system_free, block.space, pointer(block.address), block.bytes);
  };
}

void Allocations::end_context(const void* context) {
  std::erase_if(blocks_, [&](const auto& entry) {
    const Block& block = entry.second;
    if (block.context == context) report(layermem_on_system_free, block.space, pointer(block.address));
    return block.context == context;
  });
}

void Allocations::create(Key handle, std::size_t bytes, layermem_space space) {
  const auto physical =
      std::make_shared<Physical>(Physical{{space, made_up_address(bytes), bytes, nullptr, Caller::of_this_thread()}});
  handles_.emplace(handle, physical);
  unmapped_[space].push_back(physical);
  report_new(*physical);
}

std::size_t Allocations::take_back_unmapped(layermem_space space) {
  std::size_t bytes = 0;
  for (const Shared& physical : std::exchange(unmapped_[space], {})) {
    taken_back_.push_back(physical);
    physical->is_counted = false;
    report(layermem_undo_system_alloc, space, pointer(physical->address));
    bytes += physical->bytes;
  }
  return bytes;
}

void Allocations::count_kept() {
  unmapped_.clear();
  for (const Shared& physical : std::exchange(taken_back_, {})) {
    if (physical->handles != 0 && !std::exchange(physical->is_counted, true)) report_new(*physical);
  }
}

/// Frameworks and declarations name memory by its address, so a block lies at one of its whole mappings if it has any.
void Allocations::place(Physical& physical) {
  const auto& mappings = physical.mappings;
  unmapped_.erase(physical.space);
  if (physical.handles == 0 && mappings.empty()) {
    if (physical.is_counted) report(layermem_on_system_free, physical.space, pointer(physical.address));
    return;
  }
  if (!std::exchange(physical.is_counted, true)) report_new(physical);
  if (mappings.contains(physical.address)) return;
  const auto whole = std::ranges::find_if(mappings, [&](const auto& each) { return each.second == physical.bytes; });
  const Key address = whole == mappings.end() ? made_up_address(physical.bytes) : whole->first;
  report(layermem_on_system_move, physical.space, pointer(std::exchange(physical.address, address)), pointer(address));
}

Allocations::Undo Allocations::change(const Shared& physical, const std::function<void(bool back)>& edit) {
  edit(false);
  place(*physical);
  return [this, physical, edit] {
    if (physical->is_counted && physical->handles == 0 && physical->mappings.empty()) {
      report(layermem_undo_system_free, physical->space, pointer(physical->address), physical->bytes);
    }
    edit(true);
    place(*physical);
  };
}

void Allocations::retain(Key handle, Key address) {
  auto mapping = mappings_.upper_bound(address);
  if (mapping == mappings_.begin()) return;
  const auto& [start, physical] = *--mapping;
  if (address - start >= physical->mappings.at(start)) return;
  ++physical->handles;
  handles_.emplace(handle, physical);
}

Allocations::Undo Allocations::release(Key handle) {
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return {};  // imported, and so another process's
  const Shared physical = found->second;
  return change(physical, [this, physical, handle](bool back) {
    physical->handles += back ? 1 : -1;
    back ? handles_.emplace(handle, physical) : handles_.erase(handles_.find(handle));
  });
}

void Allocations::map(Key address, std::size_t bytes, Key handle) {
  const auto found = handles_.find(handle);
  if (found == handles_.end()) return;
  mappings_[address] = found->second;
  found->second->mappings[address] = bytes;
  place(*found->second);
}

Allocations::Undo Allocations::unmap(Key address, std::size_t bytes) {
  std::vector<Undo> undos;
  for (auto next = mappings_.lower_bound(address); next != mappings_.end() && next->first - address < bytes;) {
    const Key start = next->first;
    const Shared physical = (next++)->second;
    undos.push_back(change(physical, [this, physical, start, size = physical->mappings.at(start)](bool back) {
      if (back) {
        mappings_[start] = physical;
        physical->mappings[start] = size;
      } else {
        mappings_.erase(start);
        physical->mappings.erase(start);
      }
    }));
  }
  return [undos] { std::for_each(undos.rbegin(), undos.rend(), [](const Undo& undo) { undo(); }); };
}

void Allocations::report_all() {
  std::set<Block*> all;
  for (auto& [key, block] : blocks_) all.insert(&block);
  for (const auto& [handle, physical] : handles_) {
    if (physical->is_counted) all.insert(physical.get());
  }
  for (const auto& [address, physical] : mappings_) all.insert(physical.get());
  for (Block* block : all) {
    block->caller.check_loaded();
    report_new(*block);
  }
}

}  // namespace layermem::gpu
