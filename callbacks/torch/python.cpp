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

LAYERMEM_EXPORT void layermem_torch_report(Space space, const void* address, std::size_t bytes) {
  libtorch::report(space, address, bytes);
}

LAYERMEM_EXPORT layermem_call layermem_torch_enter(LayerId layer, layermem_phase phase) {
  return libtorch::enter(layer, static_cast<Phase>(phase));
}
LAYERMEM_EXPORT void layermem_torch_exit(layermem_call call) { libtorch::exit(call); }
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

LAYERMEM_EXPORT void layermem_torch_adopt_storage(c10::StorageImpl* storage) { libtorch::adopt(*storage, false); }
LAYERMEM_EXPORT void layermem_torch_adopt_new(c10::StorageImpl* storage) { libtorch::adopt_new(*storage); }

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
