// A convolution with ReLU on cuDNN, and a dense layer on cuBLAS. They know nothing of layermem.
#pragma once

#include "pool.hpp"

#include <cublas_v2.h>
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <vector>

using Shape = std::array<int, 4>;
inline constexpr float one = 1, zero = 0;

inline std::size_t bytes_of(const Shape& shape) { return sizeof(float) * shape[0] * shape[1] * shape[2] * shape[3]; }

/// The libraries' handles are made by the first layer that needs them, and so is the memory that they take.
struct Machine {
  Pool pool;
  cudnnHandle_t cudnn = nullptr;
  cublasHandle_t cublas = nullptr;
  std::mt19937 random{1};  // NOLINT(cert-msc*)

  Buffer random_buffer(const Shape& shape, float scale) {
    std::vector<float> values(bytes_of(shape) / sizeof(float));
    std::ranges::generate(values, [&] { return scale * std::uniform_real_distribution(-one, one)(random); });
    Buffer buffer = pool.take(bytes_of(shape));
    CHECK(cudaMemcpy(buffer.data(), values.data(), buffer.bytes, cudaMemcpyHostToDevice));
    return buffer;
  }
};

struct Layer {
  Layer(Machine& on, Shape of_weights, Shape of_output)
      : machine(on),
        weight_shape(of_weights),
        output_shape(of_output),
        weights(
            on.random_buffer(of_weights, std::sqrt(3 * one / float(of_weights[1] * of_weights[2] * of_weights[3])))),
        gradient(on.pool.take(weights.bytes)) {}
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;
  virtual ~Layer() = default;

  virtual Buffer forward(Buffer from) = 0;
  /// Returns the input's gradient, and lets go of the activations.
  virtual Buffer backward(Buffer error) = 0;

  /// Gradient descent with momentum.
  void update() {
    constexpr float decay = 0.9F, rate = -1e-4F;
    if (momentum.bytes == 0) momentum = machine.random_buffer(weight_shape, 0);
    CHECK(cublasSscal(machine.cublas, weights.count(), &decay, momentum.data(), 1));
    CHECK(cublasSaxpy(machine.cublas, weights.count(), &one, gradient.data(), 1, momentum.data(), 1));
    CHECK(cublasSaxpy(machine.cublas, weights.count(), &rate, momentum.data(), 1, weights.data(), 1));
  }

  Machine& machine;
  Shape weight_shape, output_shape;
  Buffer weights, gradient, momentum, input;
  std::size_t most_workspace = 0;
};

/// 3x3 with stride 2. Its descriptors last as long as the program.
class Convolution final : public Layer {
 public:
  Convolution(Machine& on, Shape in, int channels)
      : Layer(on, {channels, in[1], 3, 3}, {in[0], channels, (in[2] + 1) / 2, (in[3] + 1) / 2}),
        x_(describe(in)),
        y_(describe(output_shape)) {
    if (on.cudnn == nullptr) CHECK(cudnnCreate(&on.cudnn));
    CHECK(cudnnCreateFilterDescriptor(&w_));
    CHECK(cudnnSetFilter4dDescriptor(w_, CUDNN_DATA_FLOAT, CUDNN_TENSOR_NCHW, channels, in[1], 3, 3));
    CHECK(cudnnCreateConvolutionDescriptor(&how_));
    CHECK(cudnnSetConvolution2dDescriptor(how_, 1, 1, 2, 2, 1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
    CHECK(cudnnCreateActivationDescriptor(&relu_));
    CHECK(cudnnSetActivationDescriptor(relu_, CUDNN_ACTIVATION_RELU, CUDNN_PROPAGATE_NAN, 0));
  }

  Buffer forward(Buffer from) override {
    constexpr auto algorithm = CUDNN_CONVOLUTION_FWD_ALGO_GEMM;  // which unfolds the input into its workspace
    input = std::move(from);
    output_ = machine.pool.take(bytes_of(output_shape));
    const Buffer scratch = workspace(cudnnGetConvolutionForwardWorkspaceSize, x_, w_, how_, y_, algorithm);
    CHECK(cudnnConvolutionForward(machine.cudnn, &one, x_, input.data(), w_, weights.data(), how_, algorithm,
                                  scratch.data(), scratch.bytes, &zero, y_, output_.data()));
    CHECK(cudnnActivationForward(machine.cudnn, relu_, &one, y_, output_.data(), &zero, y_, output_.data()));
    return output_;
  }

  Buffer backward(Buffer error) override {
    const Buffer x = std::move(input), y = std::move(output_);
    CHECK(cudnnActivationBackward(machine.cudnn, relu_, &one, y_, y.data(), y_, error.data(), y_, y.data(), &zero, y_,
                                  error.data()));
    {
      constexpr auto algorithm = CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1;
      const Buffer scratch = workspace(cudnnGetConvolutionBackwardFilterWorkspaceSize, x_, y_, how_, w_, algorithm);
      CHECK(cudnnConvolutionBackwardFilter(machine.cudnn, &one, x_, x.data(), y_, error.data(), how_, algorithm,
                                           scratch.data(), scratch.bytes, &zero, w_, gradient.data()));
    }
    constexpr auto algorithm = CUDNN_CONVOLUTION_BWD_DATA_ALGO_1;
    Buffer result = machine.pool.take(x.bytes);
    const Buffer scratch = workspace(cudnnGetConvolutionBackwardDataWorkspaceSize, w_, y_, how_, x_, algorithm);
    CHECK(cudnnConvolutionBackwardData(machine.cudnn, &one, w_, weights.data(), y_, error.data(), how_, algorithm,
                                       scratch.data(), scratch.bytes, &zero, x_, result.data()));
    return result;
  }

 private:
  static cudnnTensorDescriptor_t describe(const Shape& shape) {
    cudnnTensorDescriptor_t tensor = nullptr;
    CHECK(cudnnCreateTensorDescriptor(&tensor));
    CHECK(cudnnSetTensor4dDescriptor(tensor, CUDNN_TENSOR_NCHW, CUDNN_DATA_FLOAT, shape[0], shape[1], shape[2],
                                     shape[3]));
    return tensor;
  }

  Buffer workspace(auto size_of_workspace, auto... arguments) {
    std::size_t bytes = 0;
    CHECK(size_of_workspace(machine.cudnn, arguments..., &bytes));
    most_workspace = std::max(most_workspace, bytes);
    return machine.pool.take(bytes);
  }

  cudnnTensorDescriptor_t x_, y_;
  cudnnFilterDescriptor_t w_ = nullptr;
  cudnnConvolutionDescriptor_t how_ = nullptr;
  cudnnActivationDescriptor_t relu_ = nullptr;
  Buffer output_;
};

/// To cuBLAS each sample is a column, and so is each output's row of weights.
class Dense final : public Layer {
 public:
  Dense(Machine& on, Shape in, int outputs)
      : Layer(on, {outputs, in[1] * in[2] * in[3], 1, 1}, {in[0], outputs, 1, 1}),
        batch_(in[0]),
        inputs_(weight_shape[1]),
        outputs_(outputs) {
    if (on.cublas == nullptr) CHECK(cublasCreate(&on.cublas));
  }

  Buffer forward(Buffer from) override {
    input = std::move(from);
    Buffer output = machine.pool.take(bytes_of(output_shape));
    CHECK(cublasSgemm(machine.cublas, CUBLAS_OP_T, CUBLAS_OP_N, outputs_, batch_, inputs_, &one, weights.data(),
                      inputs_, input.data(), inputs_, &zero, output.data(), outputs_));
    return output;
  }

  Buffer backward(Buffer error) override {
    const Buffer x = std::move(input);
    Buffer result = machine.pool.take(x.bytes);
    CHECK(cublasSgemm(machine.cublas, CUBLAS_OP_N, CUBLAS_OP_T, inputs_, outputs_, batch_, &one, x.data(), inputs_,
                      error.data(), outputs_, &zero, gradient.data(), inputs_));
    CHECK(cublasSgemm(machine.cublas, CUBLAS_OP_N, CUBLAS_OP_N, inputs_, batch_, outputs_, &one, weights.data(),
                      inputs_, error.data(), outputs_, &zero, result.data(), inputs_));
    return result;
  }

 private:
  int batch_, inputs_, outputs_;
};
