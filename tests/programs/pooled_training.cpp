// Three layers in LBANN's order of set-up, whose matrices come from a pool that keeps one spare of each size.
// Each has 1 MiB of weights, 2 of optimizer state, 4 of activations that are made once, and 8 of scratch.
// pooled_training unpooled|silent|arena|wrapped|leaking
#include <layermem/pool.hpp>
#include <layermem/training.hpp>

#include <array>
#include <cstdlib>
#include <string_view>

namespace {

constexpr std::size_t mib = 1 << 20;
std::string_view way;
std::array<void*, 9> spares;
char* arena = nullptr;

void* take(std::size_t bytes) {
  if (void* spare = std::exchange(spares.at(bytes / mib), nullptr)) return spare;
  return way == "arena" ? std::exchange(arena, arena + bytes) : std::malloc(bytes);
}

void give(void* block, std::size_t bytes) {
  std::free(way == "unpooled" ? block : std::exchange(spares.at(bytes / mib), block));
}

layermem::Pool wrapped(take, give);
void* get(std::size_t count) { return way == "wrapped" ? wrapped.allocate(count * mib) : take(count * mib); }
void put(void* block, std::size_t count) {
  way == "wrapped" ? wrapped.free(block, count * mib) : give(block, count * mib);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  way = arguments[1];
  layermem::training::Callback callback;
  if (way == "arena") arena = static_cast<char*>(std::malloc(64 * mib));
  const std::array names{"fc1", "fc2", "fc3"};
  callback.on_setup_begin();
  for (const char* name : names) {
    callback.on_setup_begin(name, "fully connected");
    callback.on_setup_end(name);
  }
  for (const char* name : names) {
    callback.describe_weights(name, {.values = {name, get(1), {512, 512}}, .optimizer_state = {{{get(2), 2 * mib}}}});
  }
  callback.on_setup_end();
  for (int step = 1; step <= (way == "leaking" ? 30 : 4); ++step) {
    callback.on_forward_prop_begin();
    for (const char* name : names) {
      callback.on_forward_prop_begin(name);
      if (step == 1 || way == "leaking") get(4);
      put(get(8), 8);
      callback.on_forward_prop_end(name);
    }
    callback.on_forward_prop_end();
    callback.on_batch_end();
  }
}
