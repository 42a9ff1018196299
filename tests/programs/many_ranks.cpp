// many_ranks DIRECTORY RANKS LAYERS STEPS [EVENTS]: a large run. Rank 0 is really recorded. The others are copies whose
// layers have maxima of their own, on a grid that is 8 by 8 by the rest. With EVENTS, every step has that many.
// Without, only those kept in full are long, and the copies leave them out.
#include "profile/live_file.hpp"
#include "profile/outcome.hpp"
#include "profile/sections.hpp"

#include <layermem/layermem.hpp>

#include <random>

namespace {

using namespace layermem;

const void* address_of(std::size_t block) { return reinterpret_cast<const void*>((block + 1) << 24U); }

void train(const std::vector<Layer>& layers, std::size_t steps, std::size_t events) {
  std::mt19937 random(1);
  for (std::size_t step = 1; step <= steps; ++step) {
    // The steps that are kept in full have 200,000 events, and the peak is one block in the middle of one.
    const bool is_kept = step == 1 || step == steps / 3 || step == steps;
    const std::size_t blocks = events != 0 ? events / 2 / layers.size() - 3 : is_kept ? 100'000 / layers.size() : 0;
    for (std::size_t i = 0; i < layers.size() && (blocks != 0 || i < 10); ++i) {
      const Call call(layers[i], Phase::forward);
      layermem_on_alloc(LAYERMEM_HOST, address_of(i + 1), 1'000'000 + random() % 1'000'000);
      for (std::size_t block = 0; block < blocks; ++block) {
        const bool is_peak = step == steps / 3 && i == layers.size() / 2 && block == 7;
        layermem_on_alloc(LAYERMEM_HOST, address_of(1U << 20U), is_peak ? 5'000'000'000 : random() % 100'000'000);
        layermem_on_free(LAYERMEM_HOST, address_of(1U << 20U));
      }
    }
    for (std::size_t i = blocks != 0 ? layers.size() : 10; i-- > 0;) {
      const Call call(layers.at(i), Phase::backward);
      layermem_on_free(LAYERMEM_HOST, address_of(i + 1));
    }
    end_step();
  }
}

void copy(const std::filesystem::path& first, int ranks, bool with_steps) {
  profile::Profile rank = profile::read_profile(first);
  if (!with_steps) rank.state.steps.clear();
  std::mt19937 random(2);
  for (int number = 1; number < ranks; ++number) {
    rank.header.identity.rank = number;
    for (LayerFigures& layer : rank.state.figures.spaces.at(0).layers) {
      if (layer.max_bytes != 0) layer.max_bytes = 50'000'000 + static_cast<Bytes>(random() % 50'000'000);
      for (TensorFigures& tensor : layer.tensors) tensor.shard_index = {0, 0, number / 64, number / 8 % 8, number % 8};
    }
    profile::replace_file(first.parent_path() / (std::to_string(number) + ".lmem"), rank.header,
                          profile::encode_sections(rank.state));
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5) return 2;
  const std::size_t events = argc > 5 ? std::stoul(argv[5]) : 0;
  const int ranks = std::stoi(argv[2]);
  layermem_set_rank(0, ranks);
  {
    const Recording recording(argv[1]);
    std::vector<Layer> layers;
    for (int i = 0; i < std::stoi(argv[3]); ++i) {
      layers.emplace_back("net.blocks." + std::to_string(i / 10) + ".conv" + std::to_string(i % 10), "Conv3d");
      describe(layers.back(), {.name = "in",
                               .address = address_of(0),
                               .global_shape = {1, 4, std::max(ranks / 2, 32), 256, 256},
                               .local_shape = {1, 4, 32, 32, 32},
                               .stored_shape = {1, 4, 34, 34, 34},
                               .shard_counts = {1, 1, (ranks + 63) / 64, 8, 8},
                               .shard_index = {0, 0, 0, 0, 0}});
    }
    train(layers, std::stoul(argv[4]), events);
  }
  std::array<char, 4096> path{};
  layermem_profile_path(path.data(), path.size());
  copy(path.data(), ranks, events != 0);
}
