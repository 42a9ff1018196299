// The trainer's callback interface, shaped like LBANN's. By default nothing happens.
#pragma once

#include "layers.hpp"

namespace distconv {

class Hooks {
 public:
  Hooks() = default;
  Hooks(const Hooks&) = default;
  Hooks& operator=(const Hooks&) = default;
  virtual ~Hooks() = default;

  /// For a copy of the model.
  [[nodiscard]] virtual std::unique_ptr<Hooks> copy() const { return std::make_unique<Hooks>(); }

  virtual void on_setup_begin() {}
  virtual void on_setup_begin(const Layer& /*layer*/) {}
  virtual void on_setup_end(const Layer& /*layer*/) {}
  /// Weights, Adam's state and exchange buffers are made after the layers' hooks, and before this one.
  virtual void on_setup_end(const Layers& /*layers*/) {}

  virtual void on_forward_prop_begin() {}
  virtual void on_forward_prop_begin(const Layer& /*layer*/) {}
  virtual void on_forward_prop_end(const Layer& /*layer*/, const Tensor& /*output*/) {}
  virtual void on_forward_prop_end() {}

  virtual void on_backward_prop_begin() {}
  virtual void on_backward_prop_begin(const Layer& /*layer*/) {}
  virtual void on_backward_prop_end(const Layer& /*layer*/) {}
  virtual void on_backward_prop_end() {}

  virtual void on_optimize_begin() {}
  virtual void on_optimize_begin(const Layer& /*layer*/) {}
  virtual void on_optimize_end(const Layer& /*layer*/) {}
  virtual void on_optimize_end() {}

  virtual void on_batch_end() {}

  virtual void on_evaluate_forward_prop_begin() {}
  virtual void on_evaluate_forward_prop_begin(const Layer& /*layer*/) {}
  virtual void on_evaluate_forward_prop_end(const Layer& /*layer*/) {}
  virtual void on_evaluate_forward_prop_end() {}
  virtual void on_batch_evaluate_end() {}

  virtual void on_epoch_begin() {}
  virtual void on_epoch_end() {}
};

}  // namespace distconv
