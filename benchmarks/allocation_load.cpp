// The native load: free a random one of 10,000 live blocks, and allocate 64 B to 64 KiB, log-uniform.
// benchmarks/compare.py runs it under each profiler.
#include <benchmark/benchmark.h>

#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <future>
#include <random>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t live_blocks = 10'000, planned_pairs = 1U << 18U;

struct Pair {
  std::uint32_t victim, bytes;
};

void allocation_and_free(benchmark::State& state) {
  // With a second thread, even an idle one, malloc and the profilers take their locked paths.
  std::promise<void> done;
  std::jthread idle;
  if (std::getenv("ALLOCATION_LOAD_IDLE_THREAD") != nullptr) {
    idle = std::jthread([until = done.get_future()] { until.wait(); });
  }

  std::mt19937 random(1);
  std::uniform_real_distribution<double> exponent(6, 16);
  std::vector<Pair> plan(planned_pairs);
  for (Pair& pair : plan) {
    pair = {static_cast<std::uint32_t>(random() % live_blocks),
            static_cast<std::uint32_t>(std::exp2(exponent(random)))};
  }
  std::vector<void*> blocks(live_blocks);
  for (std::size_t i = 0; i < live_blocks; ++i) blocks[i] = std::malloc(plan[i].bytes);

  std::size_t next = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    const Pair pair = plan[next++ % planned_pairs];
    std::free(blocks[pair.victim]);
    blocks[pair.victim] = std::malloc(pair.bytes);
    benchmark::DoNotOptimize(blocks[pair.victim]);
  }
  for (void* block : blocks) std::free(block);
  done.set_value();
}

// About thirty turns of the journal, so that settling and checkpoints are fully in the figure.
BENCHMARK(allocation_and_free)->Iterations(4'000'000)->MeasureProcessCPUTime();

}  // namespace
