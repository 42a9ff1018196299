// A 3D CNN shaped like CosmoFlow, trained with Adam to regress four numbers from synthetic volumes.
#pragma once

#include "hooks.hpp"

#include <ostream>

namespace distconv {

class Model {
 public:
  /// Sets the model up.
  Model(const Grid& grid, std::int64_t size, std::int64_t batch, std::int64_t blocks, std::unique_ptr<Hooks> hooks);
  /// With its own weights, Adam's state and hooks, as in a tournament of LBANN's. It goes on to the same next batch.
  Model(const Model& other);
  Model& operator=(const Model&) = delete;

  [[nodiscard]] Hooks& hooks() const { return *hooks_; }

  /// Each takes the next batch, and returns its loss.
  float step();
  float evaluate();
  /// As floats: every weight, and then the last gradient of each.
  void dump(std::ostream& stream) const;

 private:
  void add_layers();
  void setup();
  /// The mean squared error. The prediction becomes its own gradient.
  float loss_of(const Tensor& prediction);
  void update(Weights& weights) const;

  Layout input_;
  std::int64_t blocks_, batches_ = 0;
  int steps_ = 0;
  Layers layers_;
  std::unique_ptr<Hooks> hooks_;  // last, so that a profile ends while the layers hold their memory
};

}  // namespace distconv
