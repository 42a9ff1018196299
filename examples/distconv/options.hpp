#pragma once

#include "tensor.hpp"

#include <span>
#include <string>

namespace distconv {

inline constexpr const char* usage =
    "distconv [--grid DxHxW] [--size N] [--blocks N] [--batch N] [--steps N] [--validate N] [--report FORMAT|none] "
    "[--no-profile] [--dump FILE]";

struct Options {
  Grid grid;
  std::int64_t size = 64, batch = 1, steps = 5;
  std::int64_t blocks = 0;    // or as many as leave the volume under 4 wide
  std::int64_t validate = 0;  // batches, after training, on a copy of the model
  std::string report = "text", dump;
  bool profile = true;
};

/// Without --grid, the ranks split the depth. Throws std::invalid_argument.
Options parse_options(std::span<char*> arguments, int rank, int ranks);

std::string name_of(const Grid& grid);

}  // namespace distconv
