// The layers of the network. They know nothing of the profiler.
#pragma once

#include "exchange.hpp"

#include <optional>
#include <string>
#include <vector>

namespace distconv {

/// A layer's kernel and then its bias, in one buffer.
struct Weights {
  std::int64_t outputs = 0, inputs = 0;  // inputs of each output, without the bias
  Buffer values, gradient;
  Buffer first_moment, second_moment;  // Adam's
};

class Layer {
 public:
  Layer(std::string its_name, std::string its_type) : name(std::move(its_name)), type(std::move(its_type)) {}
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  /// Makes kernels, sizes the weights, and returns the layout of the output.
  virtual Layout setup(const Layout& input) = 0;
  virtual TensorPointer forward(TensorPointer input) = 0;
  virtual TensorPointer backward(TensorPointer output_gradient) = 0;
  /// Lets go of what forward has kept for backward.
  virtual void forget() {}

  void make_weights();

  std::string name, type;
  Weights weights;
  std::optional<Exchange> exchange;  // of a halo, a realignment or a gather
  TensorPointer input_with_halo;     // from forward to backward, in a sharded convolution
  bool copies_at_border = false;
};

using LayerPointer = std::unique_ptr<Layer>;
using Layers = std::vector<LayerPointer>;

/// oneDNN generates its matrix-multiplication code on first use, and keeps it. Without this, those 5 to 17 MiB would
/// be activations of the layer that came first, and would depend on the batch.
void prepare_kernels();

/// 3x3x3, with padding 1. The first layer of a network passes no gradient on.
LayerPointer convolution(const std::string& name, std::int64_t channels, bool first);
/// In place.
LayerPointer leaky_relu(const std::string& name);
/// Averages 2x2x2.
LayerPointer pooling(const std::string& name);
/// Gives every rank the whole volume.
LayerPointer gather(const std::string& name);
LayerPointer dense(const std::string& name, std::int64_t outputs);

}  // namespace distconv
