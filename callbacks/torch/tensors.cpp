// Where a tensor's bytes are, and which layer each weight belongs to.
#include "parts.hpp"

#include <ATen/SparseCsrTensorImpl.h>
#include <ATen/SparseTensorImpl.h>

#include <unordered_map>
#include <unordered_set>

namespace layermem::libtorch {
namespace {

struct Weights {
  std::unordered_map<const c10::TensorImpl*, Owner> owners;
  std::unordered_set<std::size_t> element_counts;
};
Weights& weights = *new Weights;

bool has_plain_sizes(const c10::TensorImpl& tensor) {
  return !tensor.has_symbolic_sizes_strides() && !tensor.is_nested();
}

std::size_t size_of(const c10::TensorImpl& tensor) {
  return has_plain_sizes(tensor) && tensor.dtype_initialized() ? tensor.numel() * tensor.itemsize() : 0;
}

/// From its first byte to its last, as far as its storage reaches: FSDP shrinks storages under their tensors.
std::size_t span_of(const c10::TensorImpl& tensor, const c10::StorageImpl& storage) {
  if (tensor.numel() == 0) return 0;
  std::size_t elements = 1;
  for (std::int64_t i = 0; i < tensor.dim(); ++i) elements += (tensor.sizes()[i] - 1) * tensor.strides()[i];
  const std::size_t offset = std::min<std::size_t>(tensor.storage_offset() * tensor.itemsize(), storage.nbytes());
  return std::min(elements * tensor.itemsize(), storage.nbytes() - offset);
}

const at::SparseTensorImpl* as_sparse(const c10::TensorImpl& tensor) {
  return tensor.is_sparse() ? dynamic_cast<const at::SparseTensorImpl*>(&tensor) : nullptr;
}

}  // namespace

c10::StorageImpl* storage_of(const c10::TensorImpl& tensor) {
  c10::StorageImpl* storage = tensor.unsafe_storage().unsafeGetStorageImpl();
  if (storage == nullptr || !has_plain_sizes(tensor)) return nullptr;
  const c10::Device device = storage->_mutable_data_ptr_no_checks().device();
  return device.is_cpu() || (device.is_cuda() && !ignores_cuda_tensors) ? storage : nullptr;
}

Space space_of(const c10::TensorImpl& tensor) {
  return tensor.is_cuda() && !ignores_cuda_tensors ? cuda(tensor.device().index()) : host;
}

const void* address_of(const c10::TensorImpl& tensor) {
  c10::StorageImpl* storage = storage_of(tensor);
  const void* start = storage == nullptr ? nullptr : storage->_mutable_data_ptr_no_checks().get();
  return start == nullptr ? nullptr : static_cast<const char*>(start) + tensor.storage_offset() * tensor.itemsize();
}

void link(const c10::TensorImpl& tensor, bool is_output) {
  c10::StorageImpl* storage = attached.load(std::memory_order_relaxed) ? storage_of(tensor) : nullptr;
  if (const void* address = storage == nullptr ? nullptr : storage->_mutable_data_ptr_no_checks().get())
    (is_output ? layermem_on_output : layermem_on_input)(space_of(tensor), address);
}

void relabel(const c10::TensorImpl& tensor, LayerId layer, Role role) {
  if (const at::SparseTensorImpl* sparse = as_sparse(tensor)) {
    relabel(*sparse->values().unsafeGetTensorImpl(), layer, role);  // its indices may be the input batch
  } else if (const void* address = address_of(tensor)) {
    layermem_declare(space_of(tensor), address, span_of(tensor, *storage_of(tensor)), layer,
                     static_cast<layermem_role>(role));
  }
}

void declare(const c10::TensorImpl& tensor, LayerId layer, Role role) {
  if (const at::SparseTensorImpl* sparse = as_sparse(tensor)) {
    declare(*sparse->indices().unsafeGetTensorImpl(), layer, role);
    declare(*sparse->values().unsafeGetTensorImpl(), layer, role);
  } else if (const auto* rows =
                 tensor.is_sparse_compressed() ? dynamic_cast<const at::SparseCsrTensorImpl*>(&tensor) : nullptr) {
    for (const at::Tensor& part : {rows->compressed_indices(), rows->plain_indices(), rows->values()}) {
      declare(*part.unsafeGetTensorImpl(), layer, role);
    }
  } else if (c10::StorageImpl* storage = storage_of(tensor)) {
    if (!is_followed(*storage)) adopt(*storage, true);
    relabel(tensor, layer, role);
  }
}

void declare_gradient(const c10::TensorImpl& parameter, LayerId layer) {
  if (parameter.autograd_meta() == nullptr) return;
  // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): it keeps the gradient alive while it is declared
  if (const at::Tensor gradient = parameter.grad(); gradient.defined()) {
    declare(*gradient.unsafeGetTensorImpl(), layer, Role::gradient);
  }
}

void set_owner(const c10::TensorImpl& tensor, LayerId layer, Role role) {
  const std::size_t bytes = size_of(tensor);
  const Locked locked;
  if (!locked) return;
  weights.owners[&tensor] = {layer, role, bytes};
  if (bytes != 0) weights.element_counts.insert(bytes / tensor.itemsize());
}

std::optional<Owner> owner_of(const c10::TensorImpl& tensor) {
  const std::size_t bytes = size_of(tensor);
  const Locked locked;
  if (!locked) return std::nullopt;
  const auto found = weights.owners.find(&tensor);
  return found == weights.owners.end() || found->second.bytes != bytes ? std::nullopt : std::optional(found->second);
}

void forget_owner(const c10::TensorImpl* tensor) {
  if (const Locked locked; locked) weights.owners.erase(tensor);
}

void forget_owners() {
  const Locked locked;
  if (!locked) return;
  weights.owners.clear();
  weights.element_counts.clear();
}

bool has_weight_of(std::size_t elements) {
  const Locked locked;
  return locked && weights.element_counts.count(elements) != 0;
}

}  // namespace layermem::libtorch
