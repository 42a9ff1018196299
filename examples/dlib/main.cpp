// dlib_training: trains a small CNN in dlib to tell the direction of stripes. profiled.hpp is the adapter.
#include "profiled.hpp"

#include <cmath>
#include <cstdio>
#include <numbers>

namespace {

constexpr int steps = 20, batch = 64, side = 32, directions = 8;

using Image = dlib::matrix<float>;

// These replace dlib::con, dlib::relu and the rest, which are the same without profiled::Layer.
template <long Filters, long Size, class Below>
using Conv = dlib::add_layer<profiled::Layer<dlib::con_<Filters, Size, Size, 1, 1>>, Below>;
template <class Below>
using Relu = dlib::add_layer<profiled::Layer<dlib::relu_>, Below>;
template <class Below>
using Pool = dlib::add_layer<profiled::Layer<dlib::max_pool_<2, 2, 2, 2>>, Below>;
template <unsigned long Outputs, class Below>
using Fc = dlib::add_layer<profiled::Layer<dlib::fc_<Outputs, dlib::FC_HAS_BIAS>>, Below>;

using Features = Pool<Relu<Conv<32, 3, Pool<Relu<Conv<16, 5, dlib::input<Image>>>>>>>;
using Net = dlib::add_loss_layer<profiled::Loss<dlib::loss_multiclass_log_>, Fc<directions, Relu<Fc<128, Features>>>>;

/// dlib's layers have no names. It visits them from the output to the input.
void name_layers(Net& net) {
  using layermem::Layer;
  const std::array<Layer, Net::num_computational_layers> layers{
      Layer("conv1", "con"), Layer("relu1", "relu"), Layer("pool1", "max_pool"),
      Layer("conv2", "con"), Layer("relu2", "relu"), Layer("pool2", "max_pool"),
      Layer("fc1", "fc"),    Layer("relu3", "relu"), Layer("fc2", "fc")};
  auto next = layers.rbegin();
  dlib::visit_computational_layers(net, [&](auto& details) { details.layer = *next++; });
}

Image stripes(unsigned long direction, dlib::rand& random) {
  const double angle = std::numbers::pi * static_cast<double>(direction) / directions;
  const double shift = random.get_double_in_range(0, 2 * std::numbers::pi);
  Image image(side, side);
  for (int y = 0; y < side; ++y) {
    for (int x = 0; x < side; ++x) {
      const double wave = std::sin(x * std::cos(angle) + y * std::sin(angle) + shift);
      image(y, x) = static_cast<float>(wave + 0.5 * random.get_random_gaussian());
    }
  }
  return image;
}

void train() {
  const layermem::Recording recording;
  const layermem::Layer data("data");
  Net net;
  name_layers(net);
  std::vector<profiled::Solver<dlib::sgd>> solvers(Net::num_computational_layers);
  dlib::rand random;
  dlib::resizable_tensor input;
  std::vector<unsigned long> labels(batch);

  for (int step = 1; step <= steps; ++step) {
    {
      const layermem::Call call(data, layermem::Phase::forward);
      std::vector<Image> images(batch);
      for (int i = 0; i < batch; ++i) {
        labels[i] = random.get_integer(directions);
        images[i] = stripes(labels[i], random);
      }
      net.to_tensor(images.begin(), images.end(), input);
      profiled::claim(data, "out", input, layermem::Role::activation);
    }
    const double loss = net.compute_parameter_gradients(input, labels.begin());
    net.update_parameters(solvers, 0.03);
    layermem::end_step();
    if (step == 1 || step % 5 == 0) std::printf("step %d  loss %.4f\n", step, loss);
  }
}

}  // namespace

int main() try { train(); } catch (const std::exception& error) {
  std::fprintf(stderr, "dlib_training: %s\n", error.what());
  return 2;
}
