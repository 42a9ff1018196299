#include "cli/doctor.hpp"

namespace layermem::cli {

bool doctor_cuda() {
  print_check("CUDA", "was left out of this build; rebuild it with a toolkit in CUDA_HOME, or install it with pip");
  return true;
}

}  // namespace layermem::cli
