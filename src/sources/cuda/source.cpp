// Where the CUDA source starts, and what it says when a part of it cannot.
#include "sources/cuda/source.hpp"

#include "sources/cuda/library.hpp"
#include "support/launcher.hpp"

#include <layermem/monitor.h>

#include <pthread.h>

#include <atomic>

namespace layermem::gpu {
namespace {

// These are set before the observer is added.
bool has_driver = false, has_cupti = false;
std::string& problem = *new std::string;
/// Else the problem is said only once a GPU is in use, so that a job without one hears nothing.
bool problem_is_urgent = false;

std::atomic<bool> problem_was_said = false, has_left_out = false;

void say_problem() {
  if (!problem.empty() && !problem_was_said.exchange(true)) layermem_notice(problem.c_str());
}

void on_start() try {
  const Pause pause;
  problem_was_said = false;
  if (problem_is_urgent) say_problem();
  if (const LockedSeen seen; seen) {
    seen->readings.clear();
    seen->allocations.report_all();
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): their frees are counted as unknown
}

/// The last reading of a recording is never left out.
void read_devices(bool is_last) try {
  const Pause pause;
  for (const CUdevice device : devices_in_use()) {
    say_problem();
    introduce(device);
    {
      const LockedSeen seen;
      if (!seen) return;
      if (has_cupti) seen->allocations.watch(LAYERMEM_CUDA(device));
      seen->allocations.count_kept();
      if (seen->graphs.any_capture()) return;
      if (!is_last && !seen->readings[device].is_due(layermem_seconds())) {
        has_left_out = true;
        continue;
      }
    }
    const double began = layermem_seconds();
    if (!read_device(device)) layermem_notice("some readings of a GPU's own figure failed");
    const double ended = layermem_seconds();
    if (const LockedSeen seen; seen) seen->readings[device].took(began, ended);
  }
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): there will be another
}

void on_boundary() { read_devices(false); }

void on_edge(layermem_edge edge) {
  if (edge == LAYERMEM_STOP && has_left_out.exchange(false)) read_devices(true);
}

void choose_parts(bool inside_driver) {
  const std::optional<bool> choice = environment_switch("LAYERMEM_CUPTI");
  const bool has_pytorch = static_cast<bool>(Library::loaded({"libc10.so"}));
  has_driver = driver_version() != 0;
  problem_is_urgent = choice.value_or(false);
  const std::string missing = "GPU memory that no framework reports is not followed, because ";
  if (!has_driver) {
    // PyTorch loads cudart even where it never means to use a GPU.
    problem_is_urgent |= !has_pytorch && loaded_runtime();
    problem = std::string("no GPU memory is recorded, because ") + no_driver;
  } else if (!choice && has_pytorch) {
    problem =
        "GPU memory outside PyTorch's allocator, such as NCCL's, is untracked; --cupti follows it, and then "
        "torch.profiler cannot see the GPU";
  } else if (!choice.value_or(true)) {
    problem = missing + "CUPTI is switched off";
  } else if (const Subscription subscription = subscribe(); !subscription.active) {
    problem = missing + subscription.problem;
  } else {
    has_cupti = true;
    if (!subscription.problem.empty()) problem = "GPU figures may be wrong, because " + subscription.problem;
    if (!inside_driver && !devices_in_use().empty()) {
      problem += problem.empty() ? "" : "; ";
      problem += "what CUDA allocated before the first recording is untracked; start earlier, or use layermem run";
    }
  }
}

void attach(bool inside_driver) {
  static std::atomic<bool> attached = false;
  if (attached.exchange(true)) return;
  try {
    const Pause pause;
    if (!environment_switch("LAYERMEM_CUDA").value_or(true)) return;
    if (environment_switch("LAYERMEM_NVTX").value_or(false)) add_nvtx_ranges();
    choose_parts(inside_driver);
  } catch (const std::exception&) {  // start has reported the bad variable
    return;
  }
  if (!has_driver && !problem_is_urgent) return;
  pthread_atfork(nullptr, nullptr, LockedSeen::forget);
  const layermem_observer observer{sizeof observer, on_start, has_driver ? on_boundary : nullptr,
                                   nullptr,         nullptr,  on_edge};
  layermem_add_observer(&observer);
}

}  // namespace
}  // namespace layermem::gpu

/// Called by the core, once the process turns out to be a rank.
extern "C" LAYERMEM_API void layermem_cuda_attach() { layermem::gpu::attach(false); }

/// Called by the driver as it initialises, if CUDA_INJECTION64_PATH names this library.
extern "C" LAYERMEM_API int InitializeInjection() {  // NOLINT(readability-identifier-naming)
  layermem::gpu::attach(true);
  return 1;
}
