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
  explicit Input(std::int64_t first_plane) : Layer("input", "Input"), planes_(first_plane) {}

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
  std::int64_t planes_;
};

}  // namespace

Model::Model(const Grid& grid, std::int64_t size, std::int64_t batch, std::int64_t blocks, std::unique_ptr<Hooks> hooks)
    : input_{batch, input_channels, {size, size, size}, grid}, blocks_(blocks), hooks_(std::move(hooks)) {
  setup();
}

Model::Model(const Model& other)
    : input_(other.input_),
      blocks_(other.blocks_),
      batches_(other.batches_),
      steps_(other.steps_),
      hooks_(other.hooks_->copy()) {
  setup();
  for (std::size_t i = 0; i < layers_.size(); ++i) {
    for (const Buffer Weights::* member : {&Weights::values, &Weights::first_moment, &Weights::second_moment}) {
      const Buffer& from = other.layers_[i]->weights.*member;
      std::copy_n(from.data(), from.size(), (layers_[i]->weights.*member).data());
    }
  }
}

void Model::add_layers() {
  const std::int64_t most_parts = std::ranges::max(input_.grid.parts);
  std::int64_t size = input_.volume[0];
  bool sharded = input_.grid.size() > 1;
  layers_.push_back(std::make_unique<Input>(batches_ * input_.planes()));
  for (int block = 1; blocks_ == 0 ? size >= 4 : block <= blocks_; ++block) {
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

void Model::setup() {
  add_layers();
  hooks_->on_setup_begin();
  prepare_kernels();
  for (Layout layout = input_; const LayerPointer& layer : layers_) {
    hooks_->on_setup_begin(*layer);
    layout = layer->setup(layout);
    hooks_->on_setup_end(*layer);
  }
  for (const LayerPointer& layer : layers_) layer->make_weights();
  for (const LayerPointer& layer : layers_) {
    if (layer->exchange) layer->exchange->make_buffer();
  }
  hooks_->on_setup_end(layers_);
}

float Model::loss_of(const Tensor& prediction) {
  float loss = 0;
  const std::size_t count = prediction.values.size();
  for (std::size_t i = 0; i < count; ++i) {
    const float error = prediction.values.data()[i] - target_of(batches_ * count + i);
    loss += error * error / static_cast<float>(count);
    prediction.values.data()[i] = 2 * error / static_cast<float>(count);
  }
  ++batches_;
  return loss;
}

float Model::evaluate() {
  TensorPointer tensor;
  hooks_->on_evaluate_forward_prop_begin();
  for (const LayerPointer& layer : layers_) {
    hooks_->on_evaluate_forward_prop_begin(*layer);
    tensor = layer->forward(std::move(tensor));
    layer->forget();
    hooks_->on_evaluate_forward_prop_end(*layer);
  }
  hooks_->on_evaluate_forward_prop_end();
  const float loss = loss_of(*tensor);
  hooks_->on_batch_evaluate_end();
  return loss;
}

float Model::step() {
  TensorPointer tensor;
  hooks_->on_forward_prop_begin();
  for (const LayerPointer& layer : layers_) {
    hooks_->on_forward_prop_begin(*layer);
    tensor = layer->forward(std::move(tensor));
    hooks_->on_forward_prop_end(*layer, *tensor);
  }
  hooks_->on_forward_prop_end();
  const float loss = loss_of(*tensor);

  hooks_->on_backward_prop_begin();
  for (const LayerPointer& layer : std::views::reverse(layers_)) {
    hooks_->on_backward_prop_begin(*layer);
    tensor = layer->backward(std::move(tensor));
    hooks_->on_backward_prop_end(*layer);
  }
  hooks_->on_backward_prop_end();

  ++steps_;
  hooks_->on_optimize_begin();
  for (const LayerPointer& layer : layers_) {
    if (layer->weights.outputs == 0) continue;
    hooks_->on_optimize_begin(*layer);
    update(layer->weights);
    hooks_->on_optimize_end(*layer);
  }
  hooks_->on_optimize_end();
  hooks_->on_batch_end();
  return loss;
}

void Model::update(Weights& weights) const {
  constexpr float rate = 1e-4F, beta1 = 0.9F, beta2 = 0.999F, epsilon = 1e-4F;
  const auto count = static_cast<std::int64_t>(weights.values.size());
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
