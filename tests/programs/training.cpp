// A training loop on real memory, which goes wrong as its arguments say. Each is KEY=NUMBER; see `defaults`.
#include <layermem/layermem.hpp>

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace {

constexpr std::size_t kib = 1024, mib = kib * kib;

std::map<std::string, std::size_t> defaults() {
  return {
      {"steps", 10},     {"sleep_ms", 0},  {"leak_kib", 0},   // kept by `head` in each step
      {"leak_from", 1},  {"raw_kib", 0},                      // mapped in each step, where no source sees it
      {"ask_mib", 0},    {"ask_in", 0},                       // one request of `head`, and its step
      {"hog_in", 0},                                          // takes all memory in this step, and frees it in the next
      {"on_failure", 0},                                      // 0 aborts, 1 exits, 2 stops and exits, 3 goes on
      {"signal", 0},     {"signal_in", 0}, {"only_rank", 0},  // 1 + the one rank that goes wrong; 0 is all
      {"wait_in", 0},                                         // says so, and waits for a line of input
  };
}

auto option = defaults();

void* take(std::size_t bytes) {
  void* block = std::malloc(bytes);
  if (block != nullptr) return std::memset(block, 1, bytes);
  if (option["on_failure"] == 0) std::abort();
  if (option["on_failure"] == 2) layermem_stop();
  if (option["on_failure"] != 3) std::exit(1);
  return nullptr;
}

/// The blocks are chained through their first words.
void* hog(void* chain) {
  for (std::size_t bytes = mib; bytes >= 64; bytes /= 4) {
    while (void* block = std::malloc(bytes)) *static_cast<void**>(block) = std::exchange(chain, block);
  }
  return chain;
}

void go_wrong(std::size_t step) {
  static void* kept = nullptr;
  static void* hogged = nullptr;
  while (hogged != nullptr) std::free(std::exchange(hogged, *static_cast<void**>(hogged)));
  if (option["leak_kib"] != 0 && step >= option["leak_from"]) kept = take(option["leak_kib"] * kib);
  if (const std::size_t bytes = option["raw_kib"] * kib; bytes != 0) {
    syscall(SYS_mmap, nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  }
  if (step == option["ask_in"]) kept = take(option["ask_mib"] * mib);
  if (step == option["hog_in"]) hogged = hog(nullptr);
  if (step == option["signal_in"]) std::raise(static_cast<int>(option["signal"]));
  static_cast<void>(kept);
}

}  // namespace

int main(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    const char* equals = std::strchr(argv[i], '=');
    option.at(std::string(argv[i], equals - argv[i])) = std::strtoul(equals + 1, nullptr, 10);
  }
  const char* rank = std::getenv("OMPI_COMM_WORLD_RANK");
  const bool goes_wrong =
      option["only_rank"] == 0 || (rank != nullptr && option["only_rank"] == std::strtoul(rank, nullptr, 10) + 1);

  layermem_start(nullptr);
  const layermem::Layer conv("conv", "Conv3d"), head("head", "Linear");
  void* weights = take(4 * mib);
  layermem::declare(weights, 4 * mib, conv, layermem::Role::weight);
  for (std::size_t step = 1; step <= option["steps"]; ++step) {
    void* activation = nullptr;
    {
      const layermem::Call call(conv, layermem::Phase::forward);
      activation = std::malloc(step == 2 ? 2 * mib : mib);
    }
    {
      const layermem::Call call(head, layermem::Phase::forward);
      if (option["sleep_ms"] != 0) usleep(option["sleep_ms"] * 1000);
      if (goes_wrong) go_wrong(step);
      if (step == option["wait_in"] && (write(STDOUT_FILENO, "waiting\n", 8) < 0 || std::getchar() == EOF))
        std::abort();
    }
    std::free(activation);
    layermem::end_step();
  }
  std::free(weights);
  std::puts("done");
}
