// What the files of this adapter share. It holds no tensor, not even weakly: torch.utils.swap_tensors would refuse it.
#pragma once

#include <layermem/layermem.hpp>

#include <c10/core/TensorImpl.h>

#include <atomic>
#include <optional>

#pragma GCC visibility push(hidden)

namespace layermem::libtorch {

using LayerId = std::uint32_t;

inline std::atomic<bool> attached = false;

/// For the adapter's tables, whose memory is not the job's. Nothing that takes Python's lock may run under it. It is
/// false if a thread has stalled with the lock.
class Locked : Pause {
 public:
  static inline layermem_mutex mutex{};

  explicit operator bool() const { return static_cast<bool>(lock_); }

 private:
  Lock lock_{mutex};
};

// watch.cpp

/// Returns why it cannot, or null.
const char* attach();
void detach();

// allocator.cpp

/// A new block of PyTorch's, with any role that this moment gives it.
void report(Space space, const void* address, std::size_t bytes);
bool install_allocator();
/// Reports a host storage whose allocation may not have been seen, and arranges to see its free. `borrowed_too`
/// includes memory that is not PyTorch's own, such as NumPy's or a mapped file's.
void adopt(c10::StorageImpl& storage, bool borrowed_too);
bool is_followed(c10::StorageImpl& storage);
/// Reports the frees of borrowed memory, which can only be found by looking.
void look_for_frees();
void forget_borrowed();

/// While a thread has one, its allocations of up to `largest` bytes are `layer`'s communication.
struct Exchange {
  LayerId layer = 0;
  std::size_t largest = 0;
};
inline thread_local Exchange exchange;

// calls.cpp

/// Returns 0 if no call was opened.
layermem_call enter(LayerId layer, Phase phase);
void exit(layermem_call call);
/// With these, a caller that an exception may reach between any two lines can close whatever it has opened.
std::size_t call_depth();
void exit_to(std::size_t depth);
LayerId current_layer();
/// Returns the phase that this thread's next allocation falls in, if a call is open.
std::optional<Phase> before_allocation();
/// The layer that was innermost when `thread` made the autograd node with this sequence number.
LayerId layer_of_node(std::uint64_t thread, std::uint64_t sequence_number);
/// Returns whether this thread is new to the graph task, so that end_task must be arranged.
bool begin_node(LayerId layer, int task);
void end_node();
void end_task(int task);
void forget_nodes();

// backward.cpp

void follow_backward();
void leave_backward();

// tensors.cpp

struct Owner {
  LayerId layer = 0;
  Role role = Role::weight;
  std::size_t bytes = 0;  // tells the tensor from a later one at the same address
};

/// Null unless the tensor has memory of its own, on the host or on a CUDA device.
c10::StorageImpl* storage_of(const c10::TensorImpl& tensor);
const void* address_of(const c10::TensorImpl& tensor);
Space space_of(const c10::TensorImpl& tensor);
/// For memory that has certainly been seen.
void relabel(const c10::TensorImpl& tensor, LayerId layer, Role role);
void declare(const c10::TensorImpl& tensor, LayerId layer, Role role);
void declare_gradient(const c10::TensorImpl& parameter, LayerId layer);

void set_owner(const c10::TensorImpl& tensor, LayerId layer, Role role);
std::optional<Owner> owner_of(const c10::TensorImpl& tensor);
void forget_owner(const c10::TensorImpl* tensor);
void forget_owners();
bool has_weight_of(std::size_t elements);

// casts.cpp

/// If the block becomes autocast's copy of a weight, it is declared as that.
void watch_for_cast(const void* address, std::size_t bytes);
void stop_watching_for_cast();

}  // namespace layermem::libtorch

#pragma GCC visibility pop
