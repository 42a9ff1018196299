// The native load: free a random one of the live blocks, and allocate 64 B or more, log-uniform.
// allocation_load LIVE THREADS PAIRS LARGEST prints the CPU time of a pair, in nanoseconds. It is also a library, for
// memray, which lives in Python.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <latch>
#include <random>
#include <thread>
#include <vector>

namespace {

double cpu_ns() {
  timespec now{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return 1e9 * static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec);
}

class Blocks {
 public:
  Blocks(std::size_t live, double largest) : blocks_(live) {
    std::mt19937 random(1);
    std::uniform_real_distribution<double> exponent(6, std::log2(largest));
    for (std::uint32_t& bytes : sizes_) bytes = static_cast<std::uint32_t>(std::exp2(exponent(random)));
    for (std::size_t i = 0; i < live; ++i) blocks_[i] = std::malloc(sizes_[i % kinds]);
  }

  void churn(std::size_t pairs) {
    for (std::uint64_t random = 1; pairs-- > 0;) {
      random = random * 6364136223846793005U + 1442695040888963407U;
      void*& victim = blocks_[(random >> 32U) * blocks_.size() >> 32U];
      std::free(victim);
      victim = std::malloc(sizes_[pairs % kinds]);
    }
  }

 private:
  static constexpr std::size_t kinds = 1U << 16U;
  std::vector<std::uint32_t> sizes_ = std::vector<std::uint32_t>(kinds);
  std::vector<void*> blocks_;  // left to the end of the process
};

}  // namespace

/// The threads share the blocks and the pairs evenly.
extern "C" [[gnu::visibility("default")]] void allocation_load(int live, int threads, int pairs, int largest) {
  std::latch ready(threads);
  double start = 0;
  const auto work = [&](bool is_first) {
    Blocks blocks(live / threads, largest);
    ready.arrive_and_wait();
    if (is_first) start = cpu_ns();
    blocks.churn(pairs / threads);
  };
  {
    std::vector<std::jthread> others(threads - 1);
    for (std::jthread& other : others) other = std::jthread(work, false);
    work(true);
  }
  std::printf("ns %f\n", (cpu_ns() - start) / pairs);
  std::fflush(stdout);
}

int main(int argc, char** argv) {
  if (argc != 5) return 2;
  const auto number = [&](int place) { return static_cast<int>(std::strtol(argv[place], nullptr, 10)); };
  allocation_load(number(1), number(2), number(3), number(4));
}
