#include "cli/child.hpp"
#include "cli/commands.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"

#include <iostream>

namespace layermem::cli {

int doctor() {
  const std::filesystem::path malloc_source = library_path(LAYERMEM_MALLOC_LIBRARY);
  const bool has_malloc_source = std::filesystem::exists(malloc_source);
  std::cout << "layermem  " LAYERMEM_VERSION "\n"
            << "--malloc  " << (has_malloc_source ? "works: " : "is missing; reinstall layermem: ")
            << printable(malloc_source.string()) << "\n";
  const bool cuda_works = doctor_cuda();

  // The command that pip installs names its interpreter.
  const std::string python = environment("LAYERMEM_PYTHON");
  if (python.empty()) std::cout << "PyTorch   needs the Python package: pip install it, and use its layermem command\n";
  std::cout.flush();
  const int status = python.empty() ? 0 : end_like(run_child({python, "-m", "layermem._doctor"}).status);
  return has_malloc_source && cuda_works ? status : 2;
}

}  // namespace layermem::cli
