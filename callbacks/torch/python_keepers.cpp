// What the search for keepers asks of tensors, and the watch for blocks that no operator uses.
#include "parts.hpp"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/variable.h>

#include <unordered_set>

namespace layermem::libtorch {
namespace {

std::unordered_set<const void*>& unused_blocks = *new std::unordered_set<const void*>;
at::CallbackHandle use_callback = 0;

const void* block_of(const c10::TensorImpl& tensor) {
  c10::StorageImpl* storage = storage_of(tensor);
  return storage == nullptr ? nullptr : storage->_mutable_data_ptr_no_checks().get();
}

void note_use(const c10::TensorImpl& tensor) {
  if (const Locked locked; locked) unused_blocks.erase(block_of(tensor));
}

std::unique_ptr<at::ObserverContext> note_inputs(const at::RecordFunction& function) {
  for (const c10::IValue& input : function.inputs()) {
    if (input.isTensor()) note_use(*input.toTensor().unsafeGetTensorImpl());
    if (!input.isList()) continue;
    for (const c10::IValue& each : input.toListRef()) {
      if (each.isTensor()) note_use(*each.toTensor().unsafeGetTensorImpl());
    }
  }
  return nullptr;
}

/// Not through Tensor::grad_fn, which may rebuild a view's.
const torch::autograd::Node* node_of(const c10::TensorImpl& tensor) {
  const auto* meta = static_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  return meta == nullptr ? nullptr : meta->grad_fn_.get();
}

}  // namespace
}  // namespace layermem::libtorch

#define LAYERMEM_EXPORT extern "C" LAYERMEM_API

/// Five numbers for each: its block's address and size, the bytes that it uses, its space, and 1 above its node's
/// number.
LAYERMEM_EXPORT void layermem_torch_inspect(const c10::TensorImpl* const* tensors, std::size_t count,
                                            std::uint64_t* facts) {
  using namespace layermem::libtorch;
  for (std::size_t i = 0; i < count; ++i, facts += 5) {
    const c10::TensorImpl& tensor = *tensors[i];
    if (const auto* node = node_of(tensor)) facts[4] = node->sequence_nr() + 1;
    if (block_of(tensor) == nullptr) continue;
    facts[0] = reinterpret_cast<std::uintptr_t>(block_of(tensor));
    facts[1] = storage_of(tensor)->nbytes();
    facts[2] = tensor.is_python_dispatch() ? facts[1] : tensor.numel() * tensor.itemsize();
    facts[3] = space_of(tensor);
  }
}

/// For each, how many nodes with numbers below `before` its graph has, and no earlier tensor's. It stops after 500,000.
LAYERMEM_EXPORT void layermem_torch_count_old_nodes(const c10::TensorImpl* const* tensors, std::size_t count,
                                                    std::uint64_t before, std::uint64_t* counts) try {
  const layermem::Pause pause;
  std::unordered_set<const torch::autograd::Node*> seen{nullptr};
  std::vector<const torch::autograd::Node*> queue;
  for (std::size_t i = 0; i < count; ++i) {
    for (queue.push_back(layermem::libtorch::node_of(*tensors[i])); !queue.empty() && seen.size() < 500'000;) {
      const torch::autograd::Node* node = queue.back();
      queue.pop_back();
      if (!seen.insert(node).second) continue;
      counts[i] += node->sequence_nr() < before ? 1 : 0;
      for (const auto& edge : node->next_edges()) queue.push_back(edge.function.get());
    }
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the counts so far will do
}

/// With none, the watch ends.
LAYERMEM_EXPORT void layermem_torch_watch_blocks(const void* const* addresses, std::size_t count) {
  using namespace layermem::libtorch;
  if (const Locked locked; locked) unused_blocks = std::unordered_set<const void*>(addresses, addresses + count);
  if (use_callback != 0) at::removeCallback(std::exchange(use_callback, 0));
  if (count != 0)
    use_callback = at::addGlobalCallback(
        at::RecordFunctionCallback(note_inputs).scopes({at::RecordScope::FUNCTION}).needsInputs(true));
}

LAYERMEM_EXPORT void layermem_torch_pause_watch(bool is_paused) {
  using layermem::libtorch::use_callback;
  if (use_callback != 0) is_paused ? at::disableCallback(use_callback) : at::reenableCallback(use_callback);
}

LAYERMEM_EXPORT void layermem_torch_note_uses(const c10::TensorImpl* const* tensors, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) layermem::libtorch::note_use(*tensors[i]);
}

LAYERMEM_EXPORT std::size_t layermem_torch_count_unused(const void* const* addresses, std::size_t count) {
  const layermem::libtorch::Locked locked;
  const auto is_unused = [](const void* address) { return layermem::libtorch::unused_blocks.count(address) != 0; };
  return locked ? std::count_if(addresses, addresses + count, is_unused) : 0;
}
