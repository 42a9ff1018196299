// What the hooks cost a program that calls them itself. CPU time is the process's, so settling is in it.
#include <layermem/layermem.hpp>

#include <benchmark/benchmark.h>

namespace {

using layermem::Layer;

std::vector<Layer> layers_of_a_model() {
  constexpr int count = 1000;
  std::vector<Layer> layers;
  layers.reserve(count);
  for (int i = 0; i < count; ++i)
    layers.emplace_back("net.block" + std::to_string(i / 10) + ".conv" + std::to_string(i));
  return layers;
}

/// A step has 20,000 events.
void enter_and_exit(benchmark::State& state) {
  const layermem::Recording recording;
  const std::vector<Layer> layers = layers_of_a_model();
  while (state.KeepRunningBatch(10 * std::ssize(layers))) {
    for (int pass = 0; pass < 10; ++pass) {
      for (const Layer& layer : layers) layermem_exit(layermem_enter(layer.id(), LAYERMEM_FORWARD));
    }
    layermem_end_step();
  }
}

void hooks_while_not_recording(benchmark::State& state) {
  const std::uint32_t layer = Layer("conv").id();
  while (state.KeepRunningBatch(4)) {
    const layermem_call call = layermem_enter(layer, LAYERMEM_FORWARD);
    layermem_on_alloc(LAYERMEM_HOST, &state, 64);
    layermem_on_free(LAYERMEM_HOST, &state);
    layermem_exit(call);
  }
}

void end_of_a_step(benchmark::State& state) {
  const layermem::Recording recording;
  while (state.KeepRunning()) layermem_end_step();
}

BENCHMARK(hooks_while_not_recording)->MeasureProcessCPUTime()->MinTime(0.2);
BENCHMARK(enter_and_exit)->MeasureProcessCPUTime()->Iterations(4'000'000);
BENCHMARK(end_of_a_step)->MeasureProcessCPUTime()->Iterations(2000);

}  // namespace
