// Reports the blocks of any pool that has an allocate and a free.
//
//   layermem::Pool pool([](std::size_t bytes) { return my_pool.get(bytes); }, [](void* block) { my_pool.put(block); });
//   void* block = pool.allocate(bytes);
//   pool.free(block);
#pragma once

#include <layermem/layermem.hpp>

#include <utility>

namespace layermem {

/// It has no state of its own, so it is as safe for threads as the pool is. What the pool keeps counts as cached, if a
/// source such as --malloc sees the pool take it.
template <class Allocate, class Free>
class Pool {
 public:
  /// `allocate(bytes, ...)` returns a pointer. It fails by returning null, or by throwing.
  Pool(Allocate allocate, Free free, Space space = host)
      : allocate_(std::move(allocate)), free_(std::move(free)), space_(space) {}

  /// Further arguments, such as a stream, go to the pool.
  template <class... More>
  auto allocate(std::size_t bytes, More&&... more) {
    try {
      const auto block = allocate_(bytes, std::forward<More>(more)...);
      if (block == nullptr && bytes != 0) layermem_on_failure(space_, bytes);
      layermem_on_pool_alloc(space_, block, bytes);
      return block;
    } catch (...) {
      layermem_on_failure(space_, bytes);
      throw;
    }
  }

  /// Returns what the pool's free does.
  template <class Block, class... More>
  decltype(auto) free(Block block, More&&... more) {
    layermem_on_free(space_, block);
    return free_(block, std::forward<More>(more)...);
  }

 private:
  Allocate allocate_;
  Free free_;
  Space space_;
};

}  // namespace layermem
