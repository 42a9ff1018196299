// The options that say what an NVTX range's name means. `run` passes them to the NVTX source in variables.
#pragma once

#include <array>

namespace layermem {

inline constexpr const char* nvtx_source_name = "liblayermem_nvtx.so.0";
inline constexpr const char* nvtx_tool_variable = "NVTX_INJECTION64_PATH";

/// In the order in which their patterns are tried. A plain range matches none.
enum class RangeKind : unsigned char { step, ignored, forward, backward, optimizer, setup, plain };

struct RangeOption {
  RangeKind kind;
  const char *flag, *variable, *help, *defaults;
};

inline constexpr std::array range_options{
    RangeOption{RangeKind::step, "--step-ranges", "LAYERMEM_STEP_RANGES", "Ranges whose end is the end of a step",
                "step, step #, iteration, iteration #, iter #, batch, batch #, train step, train step #, "
                "training step, training step #, timestep, timestep #, time step, time step #, "
                R"(ProfilerStep #, iteration\#*)"},
    RangeOption{RangeKind::ignored, "--ignore-ranges", "LAYERMEM_IGNORE_RANGES", "Ranges that are no layers",
                "main, train, training, epoch, epoch #, val #, validation, eval, evaluation, test, test #, "
                R"(batch eval #, iteration\#*, Kokkos::*)"},
    RangeOption{RangeKind::forward, "--forward-ranges", "LAYERMEM_FORWARD_RANGES",
                "Ranges of a forward, such as 'fw *', where * is the layer",
                "forward, forward pass, fwd, forward *, fwd *, fw *, fp compute*, "
                "!*feed forward, * forward, * fwd, * forward prop"},
    RangeOption{RangeKind::backward, "--backward-ranges", "LAYERMEM_BACKWARD_RANGES", "The same for a backward",
                "backward, backward pass, bwd, backward *, bwd *, bw *, bp compute*, "
                "autograd engine evaluate function *, * backward, * bwd, * back prop"},
    RangeOption{RangeKind::optimizer, "--optimizer-ranges", "LAYERMEM_OPTIMIZER_RANGES", "The same for an update",
                "optimizer, optimize, optimizer step*, opt step, update, opt *, update *, * update, * optimizer"},
    RangeOption{RangeKind::setup, "--setup-ranges", "LAYERMEM_SETUP_RANGES", "The same for set-up",
                "setup, init, initialize, initialization, setup *, init *, * setup, * init"},
};

}  // namespace layermem
