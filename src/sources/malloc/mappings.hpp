// The pages of the anonymous mappings that are followed.
//
// Nothing here calls malloc. Collectors map memory while they have parked the other threads, one of which may hold
// malloc's lock.
#pragma once

#include "support/ranges.hpp"

#include <layermem/source.h>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <span>
#include <utility>

namespace layermem::malloc_source {

class NodePool {
 public:
  union Node {
    Node* next;
    std::array<std::byte, 48> bytes;
  };

  /// Returns whether there are enough nodes for one change of the sets.
  bool has_enough() {
    constexpr std::size_t enough = 4, batch = 1365;
    if (count_ >= enough) return true;
    const long address =
        syscall(SYS_mmap, 0, batch * sizeof(Node), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == -1) return false;
    for (Node& node : std::span(reinterpret_cast<Node*>(address), batch)) give(&node);
    return true;
  }

  void* take() {
    --count_;
    return std::exchange(free_, free_->next);
  }

  void give(void* node) {
    ++count_;
    static_cast<Node*>(node)->next = std::exchange(free_, static_cast<Node*>(node));
  }

 private:
  Node* free_ = nullptr;
  std::size_t count_ = 0;
};
inline constinit NodePool node_pool;

template <class T>
struct NodeAllocator {
  static_assert(sizeof(T) <= sizeof(NodePool::Node));
  using value_type = T;

  NodeAllocator() = default;
  template <class Other>
  NodeAllocator(const NodeAllocator<Other>& /*other*/) {}

  T* allocate(std::size_t /*one*/) { return static_cast<T*>(node_pool.take()); }
  void deallocate(T* node, std::size_t /*one*/) { node_pool.give(node); }
  bool operator==(const NodeAllocator&) const = default;
};

/// The mutex guards the pool too. No event is reported under it: that may wait for a thread that needs it.
struct Mappings {
  layermem_mutex mutex{};
  BasicRangeSet<NodeAllocator> writable, read_only;
};

}  // namespace layermem::malloc_source
