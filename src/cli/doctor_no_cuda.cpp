#include "cli/commands.hpp"

#include <iostream>

namespace layermem::cli {

bool doctor_cuda() {
  std::cout << "CUDA      was left out of this build; rebuild it with a toolkit in CUDA_HOME, or install it with pip\n";
  return true;
}

}  // namespace layermem::cli
