// Adopts layermem in dlib, which has no hooks and is not changed. dlib takes its layers, loss and solver as template
// arguments, so each gets a subclass that opens a call around the original.
#pragma once

#include <layermem/layermem.hpp>

#include <dlib/dnn.h>

namespace profiled {

using layermem::Call, layermem::Phase, layermem::Role;

/// Gives a tensor to a layer, whoever allocated it, and tells the report its shape.
inline void claim(layermem::Layer layer, const char* name, const dlib::tensor& tensor, Role role) {
  if (tensor.size() == 0) return;
  const layermem::Shape shape{tensor.num_samples(), tensor.k(), tensor.nr(), tensor.nc()};
  layermem::declare(tensor.host(), tensor.size() * sizeof(float), layer, role);
  layermem::describe(layer, {.name = name, .address = tensor.host(), .global_shape = shape, .role = role});
  layermem_set_shape(layermem::host, tensor.host(), "float32", shape.size(), shape.data());
}

/// dlib chooses how to run a layer by the functions that it has, so a subclass must offer only the same ones.
template <class Base>
concept InPlace = requires(Base base, dlib::tensor& tensor) { base.forward_inplace(tensor, tensor); };

/// `Base` is a computational layer, such as dlib::con_ or dlib::relu_.
template <class Base>
struct Layer : Base {
  using Base::Base;

  template <class Subnet>
  void setup(const Subnet& below) {
    const Call call(layer, Phase::setup);
    Base::setup(below);
    claim(layer, "parameters", this->get_layer_params(), Role::weight);
  }

  template <class Subnet>
    requires(!InPlace<Base>)
  void forward(const Subnet& below, dlib::resizable_tensor& output) {
    const Call call(layer, Phase::forward);
    Base::forward(below, output);
    claim(layer, "out", output, Role::activation);
  }

  void forward_inplace(const dlib::tensor& input, dlib::tensor& output)
    requires InPlace<Base>
  {
    const Call call(layer, Phase::forward);
    Base::forward_inplace(input, output);
    if (&output != &input) claim(layer, "out", output, Role::activation);
  }

  template <class Subnet>
    requires requires(Base base, dlib::tensor& tensor, Subnet& below) { base.backward(tensor, below, tensor); }
  void backward(const dlib::tensor& output_gradient, Subnet& below, dlib::tensor& gradient) {
    const Call call(layer, Phase::backward);
    Base::backward(output_gradient, below, gradient);
    claim_gradients(below.get_gradient_input(), gradient);
  }

  template <class Subnet>
    requires requires(Base base, dlib::tensor& tensor, Subnet& below) { base.backward(tensor, tensor, below, tensor); }
  void backward(const dlib::tensor& output, const dlib::tensor& output_gradient, Subnet& below,
                dlib::tensor& gradient) {
    const Call call(layer, Phase::backward);
    Base::backward(output, output_gradient, below, gradient);
    claim_gradients(below.get_gradient_input(), gradient);
  }

  /// Its arguments end in the gradients of the output, the input and the parameters, and may begin with the output.
  template <class... Tensors>
    requires requires(Base base, Tensors&... tensors) { base.backward_inplace(tensors...); }
  void backward_inplace(Tensors&&... tensors) {
    const Call call(layer, Phase::backward);
    Base::backward_inplace(tensors...);
    const std::array<const dlib::tensor*, sizeof...(Tensors)> all{&tensors...};
    const auto last = all.rbegin();
    if (last[1] != last[2]) claim(layer, "in", *last[1], Role::activation_gradient);
    claim(layer, "parameters", *last[0], Role::gradient);
  }

  layermem::Layer layer;

 private:
  /// dlib allocates the parameters' gradient, and the first layer's input's, before it calls the layer.
  void claim_gradients(const dlib::tensor& of_input, const dlib::tensor& of_parameters) const {
    claim(layer, "in", of_input, Role::activation_gradient);
    claim(layer, "parameters", of_parameters, Role::gradient);
  }
};

/// `Base` is a loss, such as dlib::loss_multiclass_log_.
template <class Base>
struct Loss : Base {
  using Base::Base;

  template <class Labels, class Subnet>
  double compute_loss_value_and_gradient(const dlib::tensor& input, Labels truth, Subnet& below) const {
    const Call call(layer, Phase::backward);
    const double loss = Base::compute_loss_value_and_gradient(input, truth, below);
    claim(layer, "in", below.get_gradient_input(), Role::activation_gradient);
    return loss;
  }

  layermem::Layer layer{"loss"};
};

/// `Base` is a solver, such as dlib::sgd. What it keeps from a call is optimizer state, with no declaration.
template <class Base>
struct Solver : Base {
  using Base::Base;

  template <class Details>
  const dlib::tensor& operator()(float learning_rate, const Layer<Details>& details, const dlib::tensor& gradient) {
    const Call call(details.layer, Phase::optimizer);
    // Solvers have overloads for dlib's own layers, which spare the biases from weight decay. A subclass would miss
    // them.
    const dlib::tensor& update = Base::operator()(learning_rate, static_cast<const Details&>(details), gradient);
    claim(details.layer, "update", update, Role::optimizer_state);  // sgd's is its momentum
    return update;
  }
};

}  // namespace profiled
