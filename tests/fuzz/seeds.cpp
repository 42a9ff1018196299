// Writes profiles with every kind of event into a directory, for the fuzzer to start from.
#include <layermem/clues.h>
#include <layermem/source.h>
#include <layermem/monitor.hpp>

#include <cstdlib>
#include <filesystem>

namespace {

using namespace layermem;

const void* at(std::uintptr_t address) {
  return reinterpret_cast<const void*>(address << 16U);
}  // NOLINT(performance-no-int-to-ptr)

void step(std::uintptr_t number) {
  const Layer conv("net.conv", "Conv3d");
  const Call call(conv, number % 2 == 0 ? Phase::forward : Phase::backward);
  if (number == 2) layermem_no_backward();
  layermem_on_system_alloc_from(host, at(number), 9000, __builtin_return_address(0));
  const AtSite here(CodeSite("aten::conv3d", "model.py", number));
  layermem_on_alloc(host, at(number), 8192);
  const std::array<std::int64_t, 2> shape{8, 256};
  layermem_set_shape(host, at(number), "float32", shape.size(), shape.data());
  declare(at(number), 64, conv, Role::weight);
  describe(conv, {.name = "in",
                  .address = at(number),
                  .global_shape = {8, 8},
                  .local_shape = {4, 8},
                  .stored_shape = {6, 8},
                  .shard_counts = {2, 1},
                  .shard_index = {0, 0}});
  layermem_on_segment_alloc(cuda(0), at(number), 4096);
  layermem_on_alloc(cuda(0), at(number), 512);
  layermem_on_segment_alloc_for(cuda(1), at(number), 2048, 1, number % 2, 0);
  layermem_on_system_alloc(pinned, at(number), 7000);
  layermem_on_pool_alloc(pinned, at(number), 5000);
  layermem_on_capacity(cuda(0), 1U << 20U);
  layermem_on_pooled_charge(cuda(0), 1U << 18U, 100);
  layermem_on_failure(cuda(0), 4000);
  layermem_on_free(cuda(0), at(number - 1));
  layermem_on_segment_free(cuda(0), at(number - 1), 4096);
  layermem_on_system_move(host, at(number), at(number + 100));
  layermem_on_system_unmap(host, at(number + 100), 4096);
  layermem_on_allocator_figure(cuda(0), "retries", number);
  mark("step_end");
  if (number % 2 == 1) layermem_begin_window("epoch");
  Gauge("cache", "bytes", conv).set(static_cast<double>(number));
  Gauge("fan", "%").unavailable("there is none");
  const layermem_metric energy{sizeof energy, "energy.gpu", "J", LAYERMEM_COUNTER, 0, "cuda:0",
                               "GPU-0",       "counter",    0.1};
  layermem_measure(layermem_define_metric(&energy), 2.5);
  layermem_count("tokens", 100);
  if (number == 4) layermem_discard_metric(layermem_gauge("fan", "%", 0));
  layermem_add_device(cuda(0), "NVIDIA H100", nullptr);
}

/// One that gets advice of each kind.
void training_step() {
  const auto make = [](std::uintptr_t block, std::size_t bytes, const char* made_by) {
    const AtSite here(CodeSite(made_by, "model.py", block));
    layermem_on_alloc(host, at(block), bytes);
  };
  const std::array layers{Layer("net.0", "Block"), Layer("net.1", "Block"), Layer("net.head", "Linear")};
  for (std::uintptr_t i = 0; i < layers.size(); ++i) {
    const Call call(layers[i], Phase::forward);
    layermem_on_input(host, at(10 + i));
    make(20 + i, 20'000, "aten::mul");
    make(11 + i, i == 2 ? 30'000 : 100, "aten::linear");
    layermem_on_output(host, at(11 + i));
  }
  make(14, 30'000, "aten::cross_entropy_loss");
  {
    const Call call(Layer("net"), Phase::backward);
    layermem_on_free(host, at(14));
  }
  for (std::uintptr_t i = layers.size(); i-- > 0;) {
    const Call call(layers[i], Phase::backward);
    layermem_on_node();
    make(30 + i, 2000, "aten::mm");
    declare(at(30 + i), 2000, layers[i], Role::gradient);
    for (const std::uintptr_t block : {20 + i, 11 + i}) layermem_on_free(host, at(block));
  }
  const layermem_clue clue{sizeof clue, "optimizer", "foreach", "AdamW", "", host, nullptr, 6000, 6000};
  layermem_add_clue(&clue);
  const Call call(Layer("(optimizer)"), Phase::optimizer);
  make(40, 60'000, "aten::sqrt");
  for (const std::uintptr_t block : {40, 30, 31, 32}) layermem_on_free(host, at(block));
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const std::filesystem::path seeds = argv[1];
  const auto keep = [&](const std::string& name) {
    std::string path(4096, '\0');
    path.resize(layermem_profile_path(path.data(), path.size()));
    std::filesystem::copy_file(path, seeds / name, std::filesystem::copy_options::overwrite_existing);
  };
  setenv("LAYERMEM_JOURNAL_EVENTS", "64", 1);
  layermem_start((seeds / "scratch").c_str());
  // So many that turns are added to the saved state.
  for (std::uintptr_t block = 0; block < 50; ++block) layermem_on_alloc(pinned, at(1000 + block), 10);
  for (std::uintptr_t number = 1; number <= 6; ++number) {
    step(number);
    keep("step-" + std::to_string(number));
    end_step();
  }
  layermem_stop();
  keep("finished");
  layermem_start((seeds / "scratch").c_str());
  for (int done = 0; done < 2; ++done) {
    training_step();
    end_step();
  }
  layermem_stop();
  keep("training");
  std::filesystem::remove_all(seeds / "scratch");
}
