// layermem for LibTorch: every tensor's memory on every thread, and each backward node under the layer that made it.
// It is compiled with the program, against the program's own LibTorch: link layermem::torch, or for GPU tensors too
// layermem::torch_cuda. See docs/how-to/cpp.md.
#pragma once

#include <layermem/layermem.hpp>

#include <ATen/core/Tensor.h>

#include <string>

namespace layermem::libtorch {

/// Follows LibTorch from construction to destruction. Make one at a time, inside a Recording. If another allocator has
/// been installed with a priority, it prints that, and the job goes on.
class Watch : detail::Scope {
 public:
  Watch();
  ~Watch();

  [[nodiscard]] bool started() const { return started_; }

 private:
  bool started_;
};

/// A call whose autograd nodes run as `layer`'s backward. A forward inside a backward is recorded as a recomputation.
class Call : detail::Scope {
 public:
  explicit Call(Layer layer, Phase phase = Phase::forward);
  ~Call();

 private:
  layermem_call call_;
};

/// For plans of checkpoints: the innermost Call takes, or returns, this tensor.
void on_input(const at::Tensor& tensor);
void on_output(const at::Tensor& tensor);

/// Gives a tensor's bytes an owner and a role. It counts them even if they are older than the recording.
void declare(const at::Tensor& tensor, Layer layer, Role role);

/// Declares a weight, and from now on every gradient that reaches it. A tied weight stays with its first layer.
void add_weight(const at::Tensor& tensor, Layer layer);

/// Adds the parameters and buffers of a torch::nn::Module, under layers such as `name.encoder.fc1`.
template <class Module>
void add_model(const Module& model, const std::string& name) {
  const std::string& type = model.name();
  const Layer layer(name, type.substr(type.rfind(':') + 1, type.rfind("Impl") - type.rfind(':') - 1));
  for (const at::Tensor& parameter : model.parameters(false)) add_weight(parameter, layer);
  for (const at::Tensor& buffer : model.buffers(false)) add_weight(buffer, layer);
  for (const auto& child : model.named_children()) add_model(*child.value(), name + "." + child.key());
}

}  // namespace layermem::libtorch
