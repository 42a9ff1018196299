// An NVTX range for each call, such as `conv1 forward`. NVTX needs no library, and does nothing without a tool.
#include "sources/cuda/source.hpp"

#include <layermem/figures.hpp>

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>

namespace layermem::gpu {
namespace {

// Pushed ranges, because tools project only those onto the GPU's work. They can end only on their own thread.
thread_local std::array<layermem_call, 256> open;
thread_local std::size_t depth = 0;
// The latest calls that another thread has exited. Their own ends their ranges before it begins its next.
std::array<std::atomic<layermem_call>, 64> exited_elsewhere;
std::atomic<std::size_t> exits_elsewhere = 0;

void pop(layermem_call call) {
  const Pause pause;
  const std::size_t place = std::find(open.begin(), open.begin() + depth, call) - open.begin();
  if (place == depth) exited_elsewhere[exits_elsewhere++ % exited_elsewhere.size()] = call;
  for (; depth > place; --depth) nvtxRangePop();
}

void push(layermem_call call, std::uint32_t layer, layermem_phase phase) {
  while (depth != 0 &&
         std::find(exited_elsewhere.begin(), exited_elsewhere.end(), open[depth - 1]) != exited_elsewhere.end())
    pop(open[depth - 1]);
  if (depth == open.size() || phase < LAYERMEM_SETUP || phase > LAYERMEM_RECOMPUTE) return;
  std::array<char, 1056> name{};
  const std::size_t length = layermem_layer_name(layer, name.data(), name.size());
  std::snprintf(name.data() + length, name.size() - length, " %s", name_of(static_cast<Phase>(phase)));
  const Pause pause;
  nvtxRangePushA(name.data());
  open[depth++] = call;
}

}  // namespace

void add_nvtx_ranges() {
  const layermem_observer observer{.size = sizeof observer, .on_enter = push, .on_exit = pop};
  layermem_add_observer(&observer);
}

}  // namespace layermem::gpu
