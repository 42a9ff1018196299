// CUB's caching allocator in bins of 1 to 16 MiB, with a cache of 24 MiB. Prints CUB's own count at the end.
#include <layermem/cub.hpp>

#include <cstdio>
#include <string_view>
#include <thread>
#include <vector>

namespace {

constexpr std::size_t mib = 1 << 20;

template <class Pool>
void play(std::string_view last_scene) {
  Pool pool(2, 20, 24, 24 * mib, true);
  const auto get = [&](std::size_t bytes) {
    void* block = nullptr;
    return pool.DeviceAllocate(&block, bytes) == cudaSuccess ? block : nullptr;
  };
  for (int step = 0; step < 3; ++step) {
    std::vector<void*> outputs;
    for (const char* name : {"fc1", "fc2"}) {
      const layermem::Call call(layermem::Layer(name), layermem::Phase::forward);
      outputs.push_back(get(3 * mib));
      pool.DeviceFree(get(7 * mib));
    }
    for (void* output : outputs) pool.DeviceFree(output);
    layermem::end_step();
  }
  if (last_scene == "overflow") {
    for (void* block : {get(16 * mib), get(17 * mib)}) pool.DeviceFree(block);  // no room, and no bin
  } else if (last_scene == "emptied") {
    pool.FreeAllCached();
    get(5 * mib);
  } else if (last_scene == "failure") {
    get(mib << 20U);
  } else if (last_scene == "threads") {
    std::vector<std::jthread> threads(4);
    for (std::size_t size = 0; std::jthread & thread : threads) {
      thread = std::jthread([&, first = ++size] {
        for (std::size_t i = first; i < 500; ++i) pool.DeviceFree(get((1 + i % 18) * mib));
      });
    }
  }
  std::printf("%zu %zu\n", pool.cached_bytes[0].live, pool.cached_bytes[0].free);
}

}  // namespace

int main(int /*count*/, char** arguments) {
  const layermem::Recording recording;
  const std::string_view scene = arguments[1];
  scene == "silent" ? play<cub::CachingDeviceAllocator>(scene) : play<layermem::CubAllocator>(scene);
}
