// Trains a small LibTorch model, and prints its report.
#include <layermem/report.hpp>
#include <layermem/torch.hpp>

#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>

namespace lt = layermem::libtorch;

struct Net : torch::nn::Module {
  torch::Tensor forward(torch::Tensor x) {
    static const layermem::Layer hidden_layer("net.hidden"), head_layer("net.head");
    {
      const lt::Call call(hidden_layer);  // its backward needs no hook
      x = hidden(x).relu();
    }
    const lt::Call call(head_layer);
    return head(x);
  }

  torch::nn::Linear hidden = register_module("hidden", torch::nn::Linear(512, 2048));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(2048, 10));
};

int main() try {
  const layermem::Recording recording;
  const lt::Watch watch;
  Net net;
  lt::add_model(net, "net");
  torch::optim::SGD optimizer(net.parameters(), torch::optim::SGDOptions(0.01).momentum(0.9));

  for (int step = 0; step < 3; ++step) {
    optimizer.zero_grad();
    net.forward(torch::randn({256, 512})).square().mean().backward();
    {
      const lt::Call call(layermem::Layer("(optimizer)"), layermem::Phase::optimizer);
      optimizer.step();
    }
    layermem::end_step();
  }
  std::cout << layermem::Report::current().render();
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
