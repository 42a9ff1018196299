// long_run step MICRO_BATCHES BATCH UPDATE_BYTES [gpu]: two steps of a 24-layer model. Each micro-batch has 2,064
// events, and the middle one is the largest. On a GPU, the host's memory grows through each step.
// long_run sites COUNT: a block from each of that many sites. The last three stay.
// Both print their own count of the peak.
#include <layermem/layermem.hpp>

#include <algorithm>
#include <cstdio>
#include <string_view>

namespace {

using namespace layermem;

Space space = host;
std::size_t used = 0, peak = 0;

void make(std::uintptr_t number, std::size_t bytes) {
  layermem_on_alloc(space, reinterpret_cast<const void*>(number << 32U), bytes);
  peak = std::max(peak, used += bytes);
}

void release(std::uintptr_t number, std::size_t bytes) {
  layermem_on_free(space, reinterpret_cast<const void*>(number << 32U));
  used -= bytes;
}

void micro_batch(const std::vector<Layer>& layers, std::size_t tokens) {
  constexpr std::uintptr_t scratch = 100;
  for (const Phase phase : {Phase::forward, Phase::backward}) {
    for (std::size_t i = 1; i <= layers.size(); ++i) {
      const std::size_t place = phase == Phase::forward ? i : layers.size() + 1 - i;
      const Call call(layers[place - 1], phase);
      for (std::size_t turn = 1; turn <= 20; ++turn) {
        make(scratch, turn * tokens);
        release(scratch, turn * tokens);
      }
      phase == Phase::forward ? make(place, 64 * tokens) : release(place, 64 * tokens);
    }
  }
}

void steps(std::size_t count, std::size_t batch, std::size_t update_bytes) {
  std::vector<Layer> layers;
  layers.reserve(24);
  for (int i = 0; i < 24; ++i) layers.emplace_back("net." + std::to_string(i));
  tag("batch", std::to_string(batch));
  for (int step = 0; step < 2; ++step) {
    for (std::size_t i = 0; i < count; ++i) {
      if (space != host) layermem_on_alloc(host, reinterpret_cast<const void*>((step * count + i + 1) << 32U), 100'000);
      micro_batch(layers, batch * (i == count / 2 ? 150 : 100));
    }
    {
      const Call update(Layer("update"), Phase::optimizer);
      make(1, update_bytes);
      release(1, update_bytes);
    }
    end_step();
  }
}

void sites(std::uint32_t count) {
  for (std::uint32_t line = 1; line <= count; ++line) {
    const AtSite here(CodeSite(nullptr, "made.cpp", line));
    make(line, line == count - 2 ? 9 : 8);
    if (line + 3 <= count) release(line, 8);
  }
}

}  // namespace

int main(int argc, char** argv) {
  const Recording recording;
  if (argc == 6) space = cuda(0);
  if (argc >= 5 && argv[1] == std::string_view("step"))
    steps(std::stoul(argv[2]), std::stoul(argv[3]), std::stoul(argv[4]));
  if (argc == 3 && argv[1] == std::string_view("sites")) sites(std::stoul(argv[2]));
  std::printf("%zu\n", peak);
}
