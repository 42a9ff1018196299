#include "cli/doctor.hpp"

#include "cli/commands.hpp"
#include "model/statistics.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"

#include <layermem/monitor.hpp>

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <thread>

namespace layermem::cli {
namespace {

/// Few machines can read every device, so none that is missing is a failure.
void doctor_energy() {
  layermem_measure_energy();
  const Trial trial;
  std::this_thread::sleep_for(std::chrono::milliseconds(300));  // NVML's counter moves every 100 ms
  end_step();
  const RankFigures rank = Report::current().ranks().at(0);
  for (std::size_t i = 0; i < rank.metrics.size(); ++i) {
    const MetricFigures& metric = rank.metrics[i];
    if (!is_energy(metric)) continue;
    const Statistic used = rank.windows.at(run_window).all.of(i);
    const std::string result = !metric.unavailable.empty() ? "is unavailable: " + metric.unavailable
                               : used.value > 0            ? absl::StrFormat("works: %.0f W", used.value / used.seconds)
                                                           : "is read, but did not move";
    print_check("--energy",
                (metric.device.empty() ? metric.name.substr(energy_prefix.size()) : metric.device) + " " + result);
  }
}

/// On a terminal, its lines are held back while the bar is drawn.
int doctor_pytorch(const std::string& python) {
  std::optional<Progress> progress("Building for PyTorch");
  const int held = is_terminal(STDERR_FILENO) ? memfd_create("doctor", MFD_CLOEXEC) : -1;
  const std::array<int, 2> own{fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3), fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 3)};
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) dup2(held, stream);
  const std::array<const char*, 4> argv{python.c_str(), "-m", "layermem._doctor", nullptr};
  pid_t child = 0;
  int status = -1;
  if (posix_spawnp(&child, argv[0], nullptr, nullptr, const_cast<char* const*>(argv.data()), environ) == 0) {
    waitpid(child, &status, 0);
  }
  progress.reset();
  dup2(own[0], STDOUT_FILENO);
  dup2(own[1], STDERR_FILENO);
  if (held >= 0) std::cout << std::ifstream("/proc/self/fd/" + std::to_string(held)).rdbuf() << std::flush;
  if (!WIFEXITED(status)) throw Error(python + " did not finish the check of PyTorch");
  return WEXITSTATUS(status);
}

}  // namespace

void print_check(const std::string& part, const std::string& text) {
  std::cout << absl::StrFormat("%-9s %s\n", part, printable(text)) << std::flush;
}

Trial::Trial() : directory_(std::filesystem::temp_directory_path() / "layermem-doctor-XXXXXX") {
  if (mkdtemp(directory_.data()) == nullptr) throw Error(directory_ + ": cannot make this directory; set TMPDIR");
  if (layermem_start(directory_.c_str()) == 0) return;
  std::filesystem::remove_all(directory_);
  throw Error("a recording cannot start; the line above says why");
}

Trial::~Trial() {
  layermem_stop();
  std::error_code ignored;
  std::filesystem::remove_all(directory_, ignored);
}

int doctor() {
  const std::filesystem::path malloc_source = library_path(LAYERMEM_MALLOC_LIBRARY);
  const bool has_malloc_source = std::filesystem::exists(malloc_source);
  print_check("layermem", LAYERMEM_VERSION);
  print_check("--malloc",
              (has_malloc_source ? "works: " : "is missing; reinstall layermem: ") + malloc_source.string());
  const bool cuda_works = doctor_cuda();
  doctor_energy();

  // The command that pip installs names its interpreter.
  const std::string python = environment("LAYERMEM_PYTHON");
  if (python.empty()) print_check("PyTorch", "needs the Python package: pip install it, and use its layermem command");
  const int status = python.empty() ? 0 : doctor_pytorch(python);
  return has_malloc_source && cuda_works ? status : 2;
}

}  // namespace layermem::cli
