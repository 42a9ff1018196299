#include "layers.hpp"

#include "kernel.hpp"

#include <mpi.h>

#include <cmath>
#include <numeric>
#include <utility>

namespace distconv {
namespace {

using dnnl::algorithm;
using Dims = dnnl::memory::dims;
constexpr auto training = dnnl::prop_kind::forward_training;

float* bias_in(const Buffer& buffer, const Weights& weights) {
  return buffer.data() + weights.outputs * weights.inputs;
}

/// What a convolution and a dense layer have in common: three kernels around one set of weights.
template <class Forward, class BackwardData, class BackwardWeights>
class Affine : public Layer {
 public:
  using Layer::Layer;

  void forget() override {
    input_.reset();
    input_with_halo.reset();
  }

 protected:
  TensorPointer apply(TensorPointer input) {
    input_ = std::move(input);
    auto output = std::make_shared<Tensor>(output_);
    forward_({{DNNL_ARG_SRC, input_->values.data()},
              {DNNL_ARG_WEIGHTS, weights.values.data()},
              {DNNL_ARG_BIAS, bias_in(weights.values, weights)},
              {DNNL_ARG_DST, output->values.data()}});
    return output;
  }

  TensorPointer differentiate(const Tensor& output_gradient, bool for_input) {
    const TensorPointer input = std::move(input_);
    backward_weights_({{DNNL_ARG_SRC, input->values.data()},
                       {DNNL_ARG_DIFF_DST, output_gradient.values.data()},
                       {DNNL_ARG_DIFF_WEIGHTS, weights.gradient.data()},
                       {DNNL_ARG_DIFF_BIAS, bias_in(weights.gradient, weights)}});
    if (!for_input) return nullptr;
    auto gradient = std::make_shared<Tensor>(input->layout, input->stored);
    backward_data_({{DNNL_ARG_DIFF_DST, output_gradient.values.data()},
                    {DNNL_ARG_WEIGHTS, weights.values.data()},
                    {DNNL_ARG_DIFF_SRC, gradient->values.data()}});
    return gradient;
  }

  Layout output_;
  Kernel<Forward> forward_;
  Kernel<BackwardData> backward_data_;
  Kernel<BackwardWeights> backward_weights_;

 private:
  TensorPointer input_;
};

class Convolution
    : public Affine<dnnl::convolution_forward, dnnl::convolution_backward_data, dnnl::convolution_backward_weights> {
 public:
  Convolution(const std::string& name, std::int64_t channels, bool first)
      : Affine(name, "Conv3d"), channels_(channels), first_(first) {}

  Layout setup(const Layout& input) override {
    // A split dimension has a halo on both sides, which at the volume's edge is the zero padding.
    const auto with_halo = [&](int rank) {
      Box box = input.grid.part(input.volume, rank);
      for (int d = 0; d < 3; ++d) {
        box.begin[d] -= input.grid.parts[d] > 1 ? 1 : 0;
        box.end[d] += input.grid.parts[d] > 1 ? 1 : 0;
      }
      return box;
    };
    Dims padding;
    for (const std::int64_t parts : input.grid.parts) padding.push_back(parts > 1 ? 0 : 1);
    if (input.grid.size() > 1) exchange.emplace(input, with_halo);

    output_ = input;
    output_.channels = channels_;
    weights.outputs = channels_;
    weights.inputs = input.channels * 27;
    const auto in = plain(input, with_halo(input.grid.rank)), out = plain(output_, output_.local());
    const auto kernel = plain({channels_, input.channels, 3, 3, 3}), bias = plain({channels_});
    const auto direct = algorithm::convolution_direct;
    const Dims strides{1, 1, 1};
    forward_ = decltype(forward_)(std::tuple(training, direct, in, kernel, bias, out, strides, padding, padding));
    backward_data_ = decltype(backward_data_)(std::tuple(direct, in, kernel, out, strides, padding, padding), forward_);
    backward_weights_ =
        decltype(backward_weights_)(std::tuple(direct, in, kernel, bias, out, strides, padding, padding), forward_);
    return output_;
  }

  TensorPointer forward(TensorPointer input) override {
    if (exchange) input = input_with_halo = exchange->fetch(*input);
    return apply(std::move(input));
  }

  TensorPointer backward(TensorPointer output_gradient) override {
    input_with_halo.reset();
    TensorPointer gradient = differentiate(*output_gradient, !first_);
    if (!exchange) return gradient;
    MPI_Allreduce(MPI_IN_PLACE, weights.gradient.data(), static_cast<int>(weights.gradient.size()), MPI_FLOAT, MPI_SUM,
                  MPI_COMM_WORLD);
    return first_ ? nullptr : exchange->give_back(*gradient);
  }

 private:
  std::int64_t channels_;
  bool first_;
};

/// Every rank computes the same from the same whole input, so its gradients need no all-reduce.
class Dense : public Affine<dnnl::inner_product_forward, dnnl::inner_product_backward_data,
                            dnnl::inner_product_backward_weights> {
 public:
  Dense(const std::string& name, std::int64_t outputs) : Affine(name, "Linear") { output_.channels = outputs; }

  Layout setup(const Layout& input) override {
    const std::int64_t inputs = input.channels * input.local().volume(), outputs = output_.channels;
    output_.batch = input.batch;
    weights.outputs = outputs;
    weights.inputs = inputs;
    const auto in = plain({input.batch, inputs}), out = plain({input.batch, outputs});
    const auto matrix = plain({outputs, inputs}), bias = plain({outputs});
    forward_ = decltype(forward_)(std::tuple(training, in, matrix, bias, out));
    backward_data_ = decltype(backward_data_)(std::tuple(in, matrix, out), forward_);
    backward_weights_ = decltype(backward_weights_)(std::tuple(in, matrix, bias, out), forward_);
    return output_;
  }

  TensorPointer forward(TensorPointer input) override { return apply(std::move(input)); }
  TensorPointer backward(TensorPointer output_gradient) override { return differentiate(*output_gradient, true); }
};

class LeakyRelu : public Layer {
 public:
  explicit LeakyRelu(const std::string& name) : Layer(name, "LeakyReLU") {}

  Layout setup(const Layout& input) override { return input; }

  TensorPointer forward(TensorPointer input) override {
    output_ = std::move(input);
    scale_where_negative(*output_);
    return output_;
  }

  TensorPointer backward(TensorPointer output_gradient) override {
    scale_where_negative(*output_gradient);
    forget();
    return output_gradient;
  }

  void forget() override { output_.reset(); }

 private:
  void scale_where_negative(const Tensor& tensor) const {
    const float* signs = output_->values.data();
    float* values = tensor.values.data();
    for (std::size_t i = 0; i < tensor.values.size(); ++i) values[i] *= signs[i] < 0 ? 0.3F : 1.0F;
  }

  TensorPointer output_;
};

class Pooling : public Layer {
 public:
  explicit Pooling(const std::string& name) : Layer(name, "AvgPool3d") {}

  Layout setup(const Layout& input) override {
    input_ = output_ = input;
    for (std::int64_t& extent : output_.volume) extent /= 2;
    // After an uneven split a window can straddle two ranks, and the planes must first be realigned.
    const auto windows_of = [&](int rank) {
      Box box = input.grid.part(output_.volume, rank);
      for (int d = 0; d < 3; ++d) {
        box.begin[d] *= 2;
        box.end[d] = box.end[d] == output_.volume[d] ? input.volume[d] : 2 * box.end[d];
      }
      return box;
    };
    for (int rank = 0; rank < input.grid.size() && !exchange; ++rank) {
      if (windows_of(rank) != input.grid.part(input.volume, rank)) exchange.emplace(input, windows_of);
    }

    const auto in = plain(input, windows_of(input.grid.rank)), out = plain(output_, output_.local());
    const Dims two{2, 2, 2}, none{0, 0, 0};
#if DNNL_VERSION_MAJOR >= 3
    const std::tuple operation(algorithm::pooling_avg_exclude_padding, in, out, two, two, none, none, none);
#else
    const std::tuple operation(algorithm::pooling_avg_exclude_padding, in, out, two, two, none, none);
#endif
    forward_ = decltype(forward_)(std::tuple_cat(std::tuple(training), operation));
    backward_ = decltype(backward_)(operation, forward_);
    return output_;
  }

  TensorPointer forward(TensorPointer input) override {
    if (exchange) input = exchange->fetch(*input);
    auto output = std::make_shared<Tensor>(output_);
    forward_({{DNNL_ARG_SRC, input->values.data()}, {DNNL_ARG_DST, output->values.data()}});
    return output;
  }

  TensorPointer backward(TensorPointer output_gradient) override {
    auto gradient = std::make_shared<Tensor>(input_, exchange ? exchange->wanted() : input_.local());
    backward_({{DNNL_ARG_DIFF_DST, output_gradient->values.data()}, {DNNL_ARG_DIFF_SRC, gradient->values.data()}});
    return exchange ? exchange->give_back(*gradient) : gradient;
  }

 private:
  Layout input_, output_;
  Kernel<dnnl::pooling_forward> forward_;
  Kernel<dnnl::pooling_backward> backward_;
};

class Gather : public Layer {
 public:
  explicit Gather(const std::string& name) : Layer(name, "Gather") { copies_at_border = true; }

  Layout setup(const Layout& input) override {
    input_ = output_ = input;
    output_.grid = {};
    exchange.emplace(input, [&](int /*rank*/) { return output_.local(); });
    return output_;
  }

  TensorPointer forward(TensorPointer input) override {
    TensorPointer whole = exchange->fetch(*input);  // NOLINT(bugprone-unchecked-optional-access): setup made it
    whole->layout = output_;
    return whole;
  }

  /// Every rank has the same whole gradient, and takes its own part.
  TensorPointer backward(TensorPointer output_gradient) override {
    auto gradient = std::make_shared<Tensor>(input_);
    copy_common(*output_gradient, *gradient);
    return gradient;
  }

 private:
  Layout input_, output_;
};

}  // namespace

void Layer::make_weights() {
  for (Buffer* buffer : {&weights.values, &weights.gradient, &weights.first_moment, &weights.second_moment}) {
    *buffer = Buffer(weights.outputs * (weights.inputs + 1));
  }
  const std::uint64_t stream =
      std::accumulate(name.begin(), name.end(), 0U, [](unsigned sum, char c) { return sum * 31 + c; });
  for (std::int64_t i = 0; i < weights.outputs * weights.inputs; ++i) {
    weights.values.data()[i] = std::sqrt(6.0F / static_cast<float>(weights.inputs)) * noise(stream, i);
  }
}

void prepare_kernels() {
  constexpr std::int64_t n = 256;
  const Buffer factor(n * n), product(n * n);
  dnnl::sgemm('N', 'N', n, n, n, 1, factor.data(), n, factor.data(), n, 0, product.data(), n);
  // With AVX-512, a dense layer has kernels of its own for a small batch.
  dnnl::sgemm('N', 'T', 4, n, n, 1, factor.data(), n, factor.data(), n, 0, product.data(), n);
}

LayerPointer convolution(const std::string& name, std::int64_t channels, bool first) {
  return std::make_unique<Convolution>(name, channels, first);
}
LayerPointer leaky_relu(const std::string& name) { return std::make_unique<LeakyRelu>(name); }
LayerPointer pooling(const std::string& name) { return std::make_unique<Pooling>(name); }
LayerPointer gather(const std::string& name) { return std::make_unique<Gather>(name); }
LayerPointer dense(const std::string& name, std::int64_t outputs) { return std::make_unique<Dense>(name, outputs); }

}  // namespace distconv
