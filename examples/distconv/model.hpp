// A 3D CNN shaped like CosmoFlow, trained with Adam to regress four numbers from synthetic volumes.
#pragma once

#include "hooks.hpp"

#include <ostream>

namespace distconv {

class Model {
 public:
  Model(const Grid& grid, std::int64_t size, std::int64_t batch, std::int64_t blocks);

  void setup(Hooks& hooks);
  /// Returns the loss.
  float step(Hooks& hooks);
  /// As floats: every weight, and then the last gradient of each.
  void dump(std::ostream& stream) const;

 private:
  void update(Weights& weights) const;

  Layout input_;
  std::vector<LayerPointer> layers_;
  int steps_ = 0;
};

}  // namespace distconv
