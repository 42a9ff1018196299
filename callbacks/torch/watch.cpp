// Attaching and detaching, and the C++ API.
#include "cuda.hpp"
#include "parts.hpp"

#include <layermem/source.h>
#include <layermem/torch.hpp>

#include <pthread.h>

// It is there if the program links layermem::torch_cuda.
#pragma weak layermem_torch_follow_cuda

namespace layermem::libtorch {

const char* attach(const python::FrameReader* reader) {
  // A forked child records nothing, and must not find the tables locked by a thread that it does not have.
  static thread_local bool has_lock = false;
  static constexpr auto unlock = [] {
    if (has_lock) layermem_unlock(&Locked::mutex);
  };
  [[maybe_unused]] static const int registered =
      pthread_atfork([] { has_lock = layermem_lock(&Locked::mutex) == 0; }, unlock,
                     [] {
                       attached = false;
                       forget_other_threads_readings();
                       unlock();
                     });
  detach();
  if (!install_allocator()) {
    return "PyTorch's CPU allocator has been replaced with a priority, so layermem cannot follow it";
  }
  layermem_add_framework_source(LAYERMEM_HOST, "torch");
  follow_backward();
  finds_sites = layermem_wants_sites() != 0;
  if (finds_sites) {
    follow_lines(reader);
    follow_operators();
  }
  attached = true;
  return nullptr;
}

void detach() {
  attached = false;
  leave_backward();
  leave_operators();
  leave_lines();
  look_for_frees();
  forget_borrowed();
  forget_owners();
  forget_nodes();
}

Watch::Watch() {
  const char* error = attach(nullptr);
  if (error != nullptr) layermem_warn(error);
  started_ = error == nullptr;
  if (started_ && layermem_torch_follow_cuda != nullptr) layermem_torch_follow_cuda(report);
}

Watch::~Watch() {
  if (layermem_torch_follow_cuda != nullptr) layermem_torch_follow_cuda(nullptr);
  detach();
}

Call::Call(Layer layer, Phase phase) : call_(enter(layer.id(), phase)) {
  if (call_ != 0 && phase == Phase::forward && call_depth() == 1) check_for_no_backward();
}

Call::~Call() { exit(call_); }

void on_input(const at::Tensor& tensor) { link(*tensor.unsafeGetTensorImpl(), false); }
void on_output(const at::Tensor& tensor) { link(*tensor.unsafeGetTensorImpl(), true); }

void declare(const at::Tensor& tensor, Layer layer, Role role) {
  if (!attached || !tensor.defined()) return;
  if (c10::StorageImpl* storage = storage_of(*tensor.unsafeGetTensorImpl())) adopt(*storage, true);
  declare(*tensor.unsafeGetTensorImpl(), layer.id(), role);
}

void add_weight(const at::Tensor& tensor, Layer layer) {
  if (!attached || !tensor.defined() || owner_of(*tensor.unsafeGetTensorImpl())) return;
  set_owner(*tensor.unsafeGetTensorImpl(), layer.id(), Role::weight);
  declare(tensor, layer, Role::weight);
  declare(tensor.unsafeGetTensorImpl()->grad(), layer, Role::gradient);
}

}  // namespace layermem::libtorch
