// DistributedDataParallel's buckets. Python's only way to them makes a copy of each.
#include "parts.hpp"

#include <torch/csrc/distributed/c10d/reducer.hpp>

using namespace layermem;

/// Declares each parameter's part of the buckets under that parameter's layer. Returns false if it cannot.
extern "C" LAYERMEM_API bool layermem_torch_declare_buckets(const c10d::Reducer* reducer, layermem_role role) try {
  for (const c10d::GradBucket& bucket : reducer->get_grad_buckets(false)) {
    const at::Tensor& buffer = bucket.getBuffer();
    if (!buffer.defined() || buffer.is_sparse()) continue;
    const auto* address = static_cast<const char*>(libtorch::address_of(*buffer.unsafeGetTensorImpl()));
    if (address == nullptr) continue;
    libtorch::adopt(*libtorch::storage_of(*buffer.unsafeGetTensorImpl()), false);
    for (const at::Tensor& parameter : bucket.getParameters()) {
      const std::size_t bytes = parameter.numel() * buffer.itemsize();
      const auto owner = libtorch::owner_of(*parameter.unsafeGetTensorImpl());
      layermem_declare(libtorch::space_of(*buffer.unsafeGetTensorImpl()), address, bytes, owner ? owner->layer : 0,
                       role);
      address += bytes;
    }
  }
  return true;
} catch (const std::exception&) {
  return false;
}
