// The driver's live allocations, and their reports to the core. It uses no CUDA type.
#pragma once

#include "sources/cuda/callers.hpp"

#include <layermem/source.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

namespace layermem::gpu {

/// Calls a hook from inside the pause that hides this source's own memory.
template <class Hook, class... Arguments>
void report(Hook hook, Arguments... arguments) {
  layermem_resume();
  hook(arguments...);
  layermem_pause();
}

/// Another thread may get an address or a handle again before the call that frees it has returned. So frees are taken
/// as that call begins, and each gives a function that takes it back, or an empty one.
class Allocations {
 public:
  using Key = std::uintptr_t;
  using Undo = std::function<void()>;

  /// `context` is the one whose end frees it, or null.
  void add(Key address, std::size_t bytes, layermem_space space, const void* context);
  /// For memory that has no address, such as an array.
  void add_by_handle(Key handle, std::size_t bytes, layermem_space space, const void* context);
  /// `space` is where to count it as an unknown free.
  Undo free(Key key, layermem_space space);
  void end_context(const void* context);

  // Virtual memory counts from its creation until its last handle and mapping are gone.
  void create(Key handle, std::size_t bytes, layermem_space space);
  /// An allocator that grows by many handles makes them all, and then maps them. If it cannot make one, the request
  /// that has failed includes those before it. This takes them back, and returns their size.
  std::size_t take_back_unmapped(layermem_space space);
  /// Counts those that the program has kept after all.
  void count_kept();
  void retain(Key handle, Key address);
  Undo release(Key handle);
  void map(Key address, std::size_t bytes, Key handle);
  Undo unmap(Key address, std::size_t bytes);

  /// For a recording that starts later.
  void report_all();
  /// Lists CUPTI as a source of the space.
  void watch(layermem_space space);

 private:
  struct Block {
    layermem_space space;
    Key address;  // as the core knows it
    std::size_t bytes;
    const void* context = nullptr;
    Caller caller{};
  };
  struct Physical : Block {
    int handles = 1;
    std::map<Key, std::size_t> mappings{};
    bool is_counted = true;
  };
  using Shared = std::shared_ptr<Physical>;

  Key made_up_address(std::size_t bytes);
  void report_new(const Block& block);
  void place(Physical& physical);
  Undo change(const Shared& physical, const std::function<void(bool back)>& edit);

  std::map<Key, Block> blocks_;
  std::multimap<Key, Shared> handles_;  // an entry for each reference
  std::map<Key, Shared> mappings_;
  std::map<layermem_space, std::vector<Shared>> unmapped_;  // made since the space's last map or release
  std::vector<Shared> taken_back_;
  std::set<layermem_space> watched_;
  Key next_made_up_ = Key{1} << 62U;
};

}  // namespace layermem::gpu
