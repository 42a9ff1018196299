// Trains a small CNN on one GPU to fit a random batch, under the training callback.
#include "layers.hpp"

#include <layermem/training.hpp>

#include <cstdio>
#include <ranges>

namespace {

constexpr int steps = 5;
constexpr Shape input_shape{32, 3, 128, 128};

struct Named {
  const char* name;
  std::unique_ptr<Layer> layer;
};

layermem::Tensor tensor(const char* name, const Buffer& buffer, const Shape& shape) {
  return {.name = name, .address = buffer.data(), .global_shape = {shape.begin(), shape.end()}, .space = device};
}

class Model {
 public:
  Model() {
    callback_.on_setup_begin();
    add<Convolution>("conv1", "Conv2d", 32);
    add<Convolution>("conv2", "Conv2d", 64);
    add<Convolution>("conv3", "Conv2d", 128);
    add<Dense>("fc", "Linear", 10);
    input_ = machine_.random_buffer(input_shape, 1);
    target_ = machine_.random_buffer(shape_, 1);
    callback_.on_setup_end();
  }

  /// Returns the squared error.
  float step() {
    Buffer flow = input_;
    callback_.on_forward_prop_begin();
    for (const auto& [name, layer] : layers_) {
      callback_.on_forward_prop_begin(name);
      flow = layer->forward(std::move(flow));
      callback_.describe_tensor(name, tensor("out", flow, layer->output_shape));
      callback_.on_forward_prop_end(name);
    }
    callback_.on_forward_prop_end();

    constexpr float minus_one = -1;
    float distance = 0;
    CHECK(cublasSaxpy(machine_.cublas, flow.count(), &minus_one, target_.data(), 1, flow.data(), 1));
    CHECK(cublasSnrm2(machine_.cublas, flow.count(), flow.data(), 1, &distance));

    callback_.on_backward_prop_begin();
    for (const auto& [name, layer] : layers_ | std::views::reverse) {
      callback_.on_backward_prop_begin(name);
      flow = layer->backward(std::move(flow));
      callback_.on_backward_prop_end(name);
    }
    flow = {};
    callback_.on_backward_prop_end();

    callback_.on_optimize_begin();
    for (const auto& [name, layer] : layers_) {
      callback_.on_optimize_begin(name);
      layer->update();
      callback_.on_optimize_end(name);
    }
    callback_.on_optimize_end();
    callback_.on_batch_end();
    return distance * distance;
  }

  void print_workspaces() const {
    for (const auto& [name, layer] : layers_)
      std::printf("%s asked for %zu bytes of workspace\n", name, layer->most_workspace);
  }

 private:
  template <class Kind>
  void add(const char* name, const char* type, int width) {
    callback_.on_setup_begin(name, type);
    const Layer& layer = *layers_.emplace_back(name, std::make_unique<Kind>(machine_, shape_, width)).layer;
    callback_.describe_weights(name, {.values = tensor(name, layer.weights, layer.weight_shape),
                                      .gradient = {layer.gradient.data(), layer.gradient.bytes}});
    callback_.on_setup_end(name);
    shape_ = layer.output_shape;
  }

  layermem::training::Callback callback_;  // first, so that it sees all that follows
  Machine machine_;
  std::vector<Named> layers_;
  Shape shape_ = input_shape;
  Buffer input_, target_;
};

}  // namespace

int main() try {
  if (int devices = 0; const cudaError_t error = cudaGetDeviceCount(&devices)) {
    throw std::runtime_error(std::string("this needs a GPU: ") + cudaGetErrorString(error));
  }
  Model model;
  for (int step = 1; step <= steps; ++step) std::printf("step %d: loss %g\n", step, model.step());
  model.print_workspaces();
} catch (const std::exception& error) {
  std::fprintf(stderr, "cuda_training: %s\n", error.what());
  return 1;
}
