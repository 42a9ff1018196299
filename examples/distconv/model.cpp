#include "model.hpp"

#include <cmath>
#include <ranges>

namespace distconv {
namespace {

constexpr std::int64_t input_channels = 4, most_channels = 256;
constexpr std::int64_t thinnest_shard = 4;  // below this, a shard would be mostly halo

float target_of(std::uint64_t plane) { return noise(1, plane); }

/// Each channel of each sample is noise around its target.
class Input : public Layer {
 public:
  Input() : Layer("input", "Input") {}

  Layout setup(const Layout& input) override { return layout_ = input; }

  TensorPointer forward(TensorPointer /*input*/) override {
    auto batch = std::make_shared<Tensor>(layout_);
    const Extents size = layout_.volume;
    batch->for_each_row(batch->stored, [&](float* row, std::int64_t count, std::int64_t plane, auto d, auto h) {
      const std::int64_t first = (((planes_ + plane) * size[0] + d) * size[1] + h) * size[2] + batch->stored.begin[2];
      for (std::int64_t w = 0; w < count; ++w) row[w] = target_of(planes_ + plane) / 2 + noise(2, first + w);
    });
    planes_ += layout_.planes();
    return batch;
  }

  TensorPointer backward(TensorPointer /*output_gradient*/) override { return nullptr; }

 private:
  Layout layout_;
  std::int64_t planes_ = 0;
};

}  // namespace

Model::Model(const Grid& grid, std::int64_t size, std::int64_t batch, std::int64_t blocks)
    : input_{batch, input_channels, {size, size, size}, grid} {
  const std::int64_t most_parts = std::ranges::max(grid.parts);
  bool sharded = grid.size() > 1;
  layers_.push_back(std::make_unique<Input>());
  for (int block = 1; blocks == 0 ? size >= 4 : block <= blocks; ++block) {
    const std::string number = std::to_string(block);
    layers_.push_back(convolution("conv" + number, std::min(std::int64_t{8} << block, most_channels), block == 1));
    layers_.push_back(leaky_relu("relu" + number));
    layers_.push_back(pooling("pool" + number));
    size /= 2;
    if (sharded && size / most_parts < thinnest_shard) {
      layers_.push_back(gather("gather"));
      sharded = false;
    }
  }
  layers_.push_back(dense("fc1", 2048));
  layers_.push_back(leaky_relu("fc1_relu"));
  layers_.push_back(dense("fc2", 256));
  layers_.push_back(leaky_relu("fc2_relu"));
  layers_.push_back(dense("fc3", input_channels));
}

void Model::setup(Hooks& hooks) {
  hooks.on_setup_begin();
  prepare_kernels();
  for (Layout layout = input_; const LayerPointer& layer : layers_) {
    hooks.on_setup_begin(*layer);
    layout = layer->setup(layout);
    hooks.on_setup_end(*layer);
  }
  hooks.on_setup_end();
}

float Model::step(Hooks& hooks) {
  TensorPointer tensor;
  hooks.on_forward_prop_begin();
  for (const LayerPointer& layer : layers_) {
    hooks.on_forward_prop_begin(*layer);
    tensor = layer->forward(std::move(tensor));
    hooks.on_forward_prop_end(*layer, *tensor);
  }
  hooks.on_forward_prop_end();

  // Mean squared error; the prediction becomes its own gradient.
  float loss = 0;
  const std::size_t count = tensor->values.size();
  for (std::size_t i = 0; i < count; ++i) {
    const float error = tensor->values.data()[i] - target_of(steps_ * count + i);
    loss += error * error / static_cast<float>(count);
    tensor->values.data()[i] = 2 * error / static_cast<float>(count);
  }

  hooks.on_backward_prop_begin();
  for (const LayerPointer& layer : std::views::reverse(layers_)) {
    hooks.on_backward_prop_begin(*layer);
    tensor = layer->backward(std::move(tensor));
    hooks.on_backward_prop_end(*layer);
  }
  hooks.on_backward_prop_end();

  ++steps_;
  hooks.on_optimize_begin();
  for (const LayerPointer& layer : layers_) {
    if (layer->weights.outputs == 0) continue;
    hooks.on_optimize_begin(*layer);
    update(layer->weights);
    hooks.on_optimize_end(*layer);
  }
  hooks.on_optimize_end();
  hooks.on_batch_end();
  return loss;
}

void Model::update(Weights& weights) const {
  constexpr float rate = 1e-4F, beta1 = 0.9F, beta2 = 0.999F, epsilon = 1e-4F;
  const auto count = static_cast<std::int64_t>(weights.values.size());
  if (steps_ == 1) {
    weights.first_moment = Buffer(count);
    weights.second_moment = Buffer(count);
  }
  const auto step = static_cast<float>(steps_);
  const float correction1 = 1 - std::pow(beta1, step), correction2 = 1 - std::pow(beta2, step);
  for (std::int64_t i = 0; i < count; ++i) {
    const float gradient = weights.gradient.data()[i];
    float& first = weights.first_moment.data()[i];
    float& second = weights.second_moment.data()[i];
    first = beta1 * first + (1 - beta1) * gradient;
    second = beta2 * second + (1 - beta2) * gradient * gradient;
    weights.values.data()[i] -= rate * (first / correction1) / (std::sqrt(second / correction2) + epsilon);
  }
}

void Model::dump(std::ostream& stream) const {
  for (const Buffer Weights::* member : {&Weights::values, &Weights::gradient}) {
    for (const LayerPointer& layer : layers_) {
      const Buffer& buffer = layer->weights.*member;
      stream.write(reinterpret_cast<const char*>(buffer.data()), static_cast<std::streamsize>(buffer.bytes()));
    }
  }
}

}  // namespace distconv
