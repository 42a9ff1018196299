// Stream capture turns allocations into a graph's nodes, which take memory only when it is launched.
#pragma once

#include <layermem/source.h>

#include <cstdint>
#include <map>
#include <utility>

namespace layermem::gpu {

class Graphs {
 public:
  using Key = std::uintptr_t;

  [[nodiscard]] bool any_capture() const { return !origins_.empty(); }
  [[nodiscard]] bool is_captured(Key stream) const { return origins_.contains(stream); }
  void begin_capture(Key stream) { origins_[stream] = stream; }
  void end_capture(Key stream) {
    std::erase_if(origins_, [&](const auto& entry) { return entry.second == stream; });
  }
  /// A capture spreads from a stream to the events that it records, and to the streams that wait for those.
  void record(Key event, Key stream) {
    origins_.erase(event);
    wait(event, stream);
  }
  void wait(Key waiter, Key awaited) {
    if (is_captured(awaited)) origins_[waiter] = origins_.at(awaited);
  }

  void add_node(Key address, std::size_t bytes, layermem_space space) {
    free_node(address);
    nodes_[address] = {space, bytes};
    layermem_on_allocator_figure(space, "graph_bytes", live_[space] += bytes);
  }
  /// Returns whether it is a node's address. A launched graph's memory may be freed by a plain call, again and again.
  bool free_node(Key address) {
    const auto node = nodes_.find(address);
    if (node != nodes_.end()) live_[node->second.first] -= std::exchange(node->second.second, 0);
    return node != nodes_.end();
  }
  /// The driver has given the address to an ordinary allocation.
  void forget_node(Key address) {
    if (free_node(address)) nodes_.erase(address);
  }

 private:
  std::map<Key, Key> origins_;  // of the streams and events that are part of a capture
  std::map<Key, std::pair<layermem_space, std::size_t>> nodes_;
  std::map<layermem_space, std::size_t> live_;
};

}  // namespace layermem::gpu
