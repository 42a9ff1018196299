// What the files of this adapter share. It holds no tensor, not even weakly: torch.utils.swap_tensors would refuse it.
#pragma once

#include "frames.hpp"

#include <layermem/layermem.hpp>

#include <c10/core/TensorImpl.h>

#include <atomic>
#include <optional>

#pragma GCC visibility push(hidden)

namespace layermem::libtorch {

using LayerId = std::uint32_t;
/// The lines of a site and its own site. 0 is none.
using LinesId = std::uint32_t;

inline std::atomic<bool> attached = false, finds_sites = false;
/// A build for AMD's GPUs calls them CUDA devices too.
#ifdef USE_ROCM
inline std::atomic<bool> ignores_cuda_tensors = true;
#else
inline std::atomic<bool> ignores_cuda_tensors = false;
#endif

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

/// Returns why it cannot, or null. Without a reader, blocks have operators but no lines.
const char* attach(const python::FrameReader* reader);
void detach();

// allocator.cpp

/// A new block of PyTorch's, with its site and any role that this moment gives it. A null address is a failed request.
void report(Space space, const void* address, std::size_t bytes);
bool install_allocator();
/// Reports a host storage whose allocation may not have been seen, and arranges to see its free. `borrowed_too`
/// includes memory that is not PyTorch's own, such as NumPy's or a mapped file's.
void adopt(c10::StorageImpl& storage, bool borrowed_too);
/// The same for one that has just been made, so that this is its site.
void adopt_new(c10::StorageImpl& storage, bool borrowed_too);
void end_borrowed(const void* address);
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

/// The autograd node that a thread is running, or has just run.
struct RunningNode {
  LinesId lines;          // that made it
  bool has_lines_inside;  // Python that runs now is a hook or a recomputation, and keeps its own lines
  const void* frame;      // Python's innermost when it began; null without `lines`
  const char* name;       // null once it has ended
};

/// Whether the latest call that any thread has entered, other than a recomputation, is a forward.
inline std::atomic<bool> is_in_forward = false;

/// Returns 0 if no call was opened.
layermem_call enter(LayerId layer, Phase phase);
void exit(layermem_call call);
/// For a forward that has just begun outside all others: says so if no backward can follow it.
void check_for_no_backward();
/// With these, a caller that an exception may reach between any two lines can close whatever it has opened.
std::size_t call_depth();
void exit_to(std::size_t depth);
LayerId current_layer();
/// Returns the phase that this thread's next allocation falls in, if a call is open.
std::optional<Phase> before_allocation();
/// The layer that was innermost when `thread` made the autograd node with this sequence number.
LayerId layer_of_node(std::uint64_t thread, std::uint64_t sequence_number);
/// Returns whether this thread is new to the graph task, so that end_task must be arranged.
bool begin_node(LayerId layer, int task, const RunningNode& node);
/// All zero outside backward.
RunningNode running_node();
void end_node();
void end_task(int task);
void forget_nodes();

// compiled.cpp

/// Where a value of a compiled graph comes from.
struct Origin {
  LayerId layer;  // 0: the layer around the graph
  std::uint32_t phase;
  LinesId lines;
  bool is_weight;             // a copy of one, in another type or layout
  const char* operator_name;  // null if nothing is known of the value, so that it goes with the one before
};

struct Graph {
  const Origin* origins;  // by the number of the value
  std::size_t count;
  std::size_t depth;  // of the calls around it
  const Origin* now;
  LinesId caller, lines;
  bool is_weight;
};
/// The innermost compiled graph that a thread is running.
inline thread_local Graph running_graph;

void begin_graph(const Origin* origins, std::size_t count);
/// Generated code calls this before it makes a value.
void before_value(std::size_t number);
/// It calls these for a buffer that no operator returns. A reused block ends, and begins again for its new value.
void after_new_buffer(const c10::TensorImpl& buffer);
void after_reused_buffer(const c10::TensorImpl& buffer);

// backward.cpp

void follow_backward();
void leave_backward();

// operators.cpp

void follow_operators();
void leave_operators();
/// A large block also gets its shape, when an operator returns it.
std::uint32_t site_of_new_block(const void* address, std::size_t bytes);
/// Gives the tensor's block its shape, if it is large.
void shape_block_of(const c10::TensorImpl& tensor);

// lines.cpp

void follow_lines(const python::FrameReader* reader);
void leave_lines();
/// For a forked child.
void forget_other_threads_readings();
const void* innermost_frame();
/// From the frame `inner` outwards, if there is one.
LinesId current_lines(const RunningNode& node, const void* inner = nullptr);
LinesId define_lines(const layermem_site& site);
/// If `lines` have no own site, they get that of `outer`.
LinesId lines_within(LinesId lines, LinesId outer);
std::uint32_t site_of(LinesId lines, const char* operator_name);
/// For the nodes that this thread has made with sequence numbers from `first` to before `end`.
void set_lines_of_nodes(std::uint64_t first, std::uint64_t end, LinesId lines);
LinesId lines_of_node(std::uint64_t thread, std::uint64_t sequence_number);
/// A node that accumulates a leaf's gradient has no number. It takes the lines of the last node that fed it.
void set_lines_of_accumulator(const void* node, LinesId lines);
LinesId lines_of_accumulator(const void* node);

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
/// Says that the innermost call takes, or else returns, the tensor's block.
void link(const c10::TensorImpl& tensor, bool is_output);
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
