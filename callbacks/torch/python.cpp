// What the Python package calls, through ctypes. It names a tensor by its `_cdata`, so no Python header is needed.
#include "parts.hpp"

#include <ATen/core/Tensor.h>

#define LAYERMEM_EXPORT extern "C" LAYERMEM_API

using namespace layermem;
using libtorch::LayerId;
using Tensors = const c10::TensorImpl* const*;

LAYERMEM_EXPORT const char* layermem_torch_attach(const python::FrameReader* reader) {
  return libtorch::attach(reader);
}
LAYERMEM_EXPORT void layermem_torch_detach() { libtorch::detach(); }
LAYERMEM_EXPORT void layermem_torch_ignore_cuda_tensors() { libtorch::ignores_cuda_tensors = true; }

LAYERMEM_EXPORT void layermem_torch_report(Space space, const void* address, std::size_t bytes) {
  libtorch::report(space, address, bytes);
}

LAYERMEM_EXPORT layermem_call layermem_torch_enter(LayerId layer, layermem_phase phase) {
  return libtorch::enter(layer, static_cast<Phase>(phase));
}
LAYERMEM_EXPORT void layermem_torch_exit(layermem_call call) { libtorch::exit(call); }
LAYERMEM_EXPORT bool layermem_torch_is_in_forward() { return libtorch::is_in_forward.load(std::memory_order_relaxed); }

/// `use` is 0 for an input, 1 for an output, and 2 for neither. Returns how often the tensor was changed in place.
LAYERMEM_EXPORT std::uint32_t layermem_torch_link(const c10::TensorImpl* tensor, int use) {
  if (use != 2) libtorch::link(*tensor, use == 1);
  return tensor->version_counter().enabled() ? tensor->version_counter().current_version() : 0;
}

LAYERMEM_EXPORT void layermem_torch_check_for_no_backward() { libtorch::check_for_no_backward(); }
LAYERMEM_EXPORT std::size_t layermem_torch_call_depth() { return libtorch::call_depth(); }
LAYERMEM_EXPORT void layermem_torch_exit_to(std::size_t depth) { libtorch::exit_to(depth); }
LAYERMEM_EXPORT LayerId layermem_torch_current_layer() { return libtorch::current_layer(); }

/// Swaps the two numbers with the thread's own.
LAYERMEM_EXPORT void layermem_torch_swap_exchange(std::uint64_t* layer_and_largest) {
  const libtorch::Exchange before =
      std::exchange(libtorch::exchange, {static_cast<LayerId>(layer_and_largest[0]), layer_and_largest[1]});
  layer_and_largest[0] = before.layer;
  layer_and_largest[1] = before.largest;
}

static_assert(sizeof(libtorch::Graph) <= 64, "Python has this much room for `outer`");
LAYERMEM_EXPORT void layermem_torch_begin_graph(const libtorch::Origin* origins, std::size_t count,
                                                libtorch::Graph* outer) {
  *outer = libtorch::running_graph;
  libtorch::begin_graph(origins, count);
}
LAYERMEM_EXPORT void layermem_torch_end_graph(const libtorch::Graph* outer, std::size_t depth) {
  libtorch::running_graph = *outer;
  libtorch::exit_to(depth);
}
LAYERMEM_EXPORT void layermem_torch_before_value(int number) { libtorch::before_value(number); }
LAYERMEM_EXPORT void layermem_torch_after_new_buffer(const c10::TensorImpl* buffer) {
  libtorch::after_new_buffer(*buffer);
}
LAYERMEM_EXPORT void layermem_torch_after_reused_buffer(const c10::TensorImpl* buffer) {
  libtorch::after_reused_buffer(*buffer);
}
LAYERMEM_EXPORT libtorch::LinesId layermem_torch_define_lines(const char* file, std::uint32_t line,
                                                              const char* function, const char* own_file,
                                                              std::uint32_t own_line, const char* own_function) {
  return libtorch::define_lines(
      {sizeof(layermem_site), file, line, function, nullptr, own_file, own_line, own_function});
}

LAYERMEM_EXPORT void layermem_torch_adopt_storage(c10::StorageImpl* storage) { libtorch::adopt(*storage, false); }
LAYERMEM_EXPORT void layermem_torch_adopt_new(c10::StorageImpl* storage) { libtorch::adopt_new(*storage, false); }

/// Returns its address.
LAYERMEM_EXPORT const void* layermem_torch_adopt_shared(c10::StorageImpl* storage, LayerId layer) {
  const void* address = storage->_mutable_data_ptr_no_checks().get();
  libtorch::adopt_new(*storage, true);
  if (address != nullptr) layermem_declare(LAYERMEM_HOST, address, storage->nbytes(), layer, LAYERMEM_OTHER);
  return address;
}
LAYERMEM_EXPORT void layermem_torch_end_borrowed(const void* address) { libtorch::end_borrowed(address); }

/// With their gradients.
LAYERMEM_EXPORT void layermem_torch_adopt(Tensors tensors, std::size_t count) {
  const auto adopt = [](const c10::TensorImpl& tensor) {
    if (c10::StorageImpl* storage = libtorch::storage_of(tensor)) libtorch::adopt(*storage, false);
  };
  for (std::size_t i = 0; i < count; ++i) {
    adopt(*tensors[i]);
    if (tensors[i]->autograd_meta() != nullptr && tensors[i]->grad().defined()) {
      adopt(*tensors[i]->grad().unsafeGetTensorImpl());
    }
  }
}

LAYERMEM_EXPORT void layermem_torch_look_for_frees() { libtorch::look_for_frees(); }

LAYERMEM_EXPORT const void* layermem_torch_address(const c10::TensorImpl* tensor) {
  return libtorch::address_of(*tensor);
}

LAYERMEM_EXPORT Space layermem_torch_space(const c10::TensorImpl* tensor) { return libtorch::space_of(*tensor); }

LAYERMEM_EXPORT void layermem_torch_declare(const c10::TensorImpl* tensor, LayerId layer, layermem_role role) {
  libtorch::declare(*tensor, layer, static_cast<Role>(role));
}

/// With all of its storage, of which it may be only a window.
LAYERMEM_EXPORT void layermem_torch_declare_storage(const c10::TensorImpl* tensor, LayerId layer, layermem_role role) {
  if (c10::StorageImpl* storage = libtorch::storage_of(*tensor)) {
    if (!libtorch::is_followed(*storage)) libtorch::adopt(*storage, true);
    layermem_declare(libtorch::space_of(*tensor), storage->_mutable_data_ptr_no_checks().get(), storage->nbytes(),
                     layer, role);
  }
}

/// `layout` alternates between a layer and the element at which its part ends.
LAYERMEM_EXPORT void layermem_torch_declare_flat(const c10::TensorImpl* flat, const std::uint64_t* layout,
                                                 std::size_t count, layermem_role role) {
  const auto* address = static_cast<const char*>(libtorch::address_of(*flat));
  if (address == nullptr) return;
  if (c10::StorageImpl& storage = *libtorch::storage_of(*flat); !libtorch::is_followed(storage))
    libtorch::adopt(storage, true);
  for (std::size_t i = 0, begin = 0; i + 1 < count; i += 2) {
    const std::size_t end = layout[i + 1] * flat->itemsize();
    if (end > begin) layermem_declare(libtorch::space_of(*flat), address + begin, end - begin, layout[i], role);
    begin = end;
  }
}

LAYERMEM_EXPORT void layermem_torch_set_owner(const c10::TensorImpl* tensor, LayerId layer, layermem_role role) {
  libtorch::set_owner(*tensor, layer, static_cast<Role>(role));
}

/// 0 if it has none.
LAYERMEM_EXPORT LayerId layermem_torch_owner(const c10::TensorImpl* tensor) {
  return libtorch::owner_of(*tensor).value_or(libtorch::Owner{}).layer;
}

/// These may be gone already.
LAYERMEM_EXPORT void layermem_torch_forget(Tensors tensors, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) libtorch::forget_owner(tensors[i]);
}

/// Declares them and their gradients again, as their storages may be new. Returns how many have no owner.
LAYERMEM_EXPORT std::size_t layermem_torch_declare_weights(Tensors tensors, std::size_t count) {
  std::size_t unknown = 0;
  for (std::size_t i = 0; i < count; ++i) {
    if (const std::optional<libtorch::Owner> owner = libtorch::owner_of(*tensors[i])) {
      libtorch::declare(*tensors[i], owner->layer, owner->role);
      libtorch::declare_gradient(*tensors[i], owner->layer);
    } else {
      ++unknown;
    }
  }
  return unknown;
}

/// `tensors` alternates between a parameter and a tensor of its state.
LAYERMEM_EXPORT void layermem_torch_declare_state(Tensors tensors, std::size_t count) {
  for (std::size_t i = 0; i + 1 < count; i += 2) {
    if (const std::optional<libtorch::Owner> owner = libtorch::owner_of(*tensors[i])) {
      libtorch::declare(*tensors[i + 1], owner->layer, Role::optimizer_state);
    }
  }
}
