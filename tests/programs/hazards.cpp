// What real programs do to a malloc hook: hazards fork|exec|plug_in PATH|threads
#include <layermem/layermem.hpp>

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>

namespace {

constexpr std::size_t mib = 1U << 20U;

/// Its memory is taken before main, and replaced after it.
struct Static {
  Static() : block(std::malloc(50'000)) {}
  Static(const Static&) = delete;
  Static& operator=(const Static&) = delete;
  ~Static() {
    std::free(block);
    std::free(std::malloc(60'000));
  }
  void* block;
} const outlives_main;

/// Other threads allocate, map, name layers and end steps while `work` runs.
template <class Work>
bool amid_threads(Work&& work) {
  std::atomic<bool> done = false;
  const auto churn = [&](bool ends_steps) {
    while (!done) {
      const layermem::Call call(layermem::Layer("churn"), layermem::Phase::forward);
      std::free(std::malloc(300'000));
      munmap(mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 8192);
      if (ends_steps) layermem::end_step();
    }
  };
  std::thread first(churn, true), second(churn, false);
  const bool succeeded = work();
  done = true;
  first.join();
  second.join();
  return succeeded;
}

/// Data loaders, which take memory, enter layers, and end in each of the usual ways.
bool fork_loaders() {
  static void* held = nullptr;
  {
    const layermem::Call call(layermem::Layer("parent"), layermem::Phase::forward);
    held = std::malloc(100 * mib);
  }
  for (int i = 0; i < 60; ++i) {
    const pid_t child = fork();
    if (child == 0) {
      layermem_enter(layermem::Layer("loader").id(), LAYERMEM_FORWARD);
      std::free(held);
      held = std::malloc(20 * mib);
      layermem::end_step();
      if (i % 3 == 0) execlp("true", "true", nullptr);
      i % 3 == 1 ? std::exit(0) : _exit(0);
    }
    if (int status = 0; waitpid(child, &status, 0) != child || status != 0) return false;
  }
  return true;
}

bool load_and_unload(const char* path) {
  for (int i = 0; i < 200; ++i) {
    const layermem::Call call(layermem::Layer("plug_in"), layermem::Phase::setup);
    void* library = dlopen(path, RTLD_NOW);
    if (library == nullptr) return false;
    const auto size = reinterpret_cast<std::size_t (*)()>(dlsym(library, "plug_in_size"));
    std::size_t result = 0;
    std::thread([&] { result = size(); }).join();
    if (dlclose(library) != 0 || result != 73'000) return false;
  }
  return true;
}

/// Threads that free and allocate in their destructors, and one that is still allocating at exit.
bool end_threads() {
  static pthread_key_t key{};
  pthread_key_create(&key, [](void* block) { std::free(std::realloc(block, 9000)); });
  for (int i = 0; i < 300; ++i) {
    std::thread([] {
      const layermem::Call call(layermem::Layer("thread"), layermem::Phase::forward);
      thread_local const std::vector<char> own(5000);
      pthread_setspecific(key, std::malloc(7000));
    }).join();
  }
  std::thread([] {
    for (;;) std::free(std::malloc(2000));
  }).detach();
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scene = argc > 1 ? argv[1] : "";
  if (scene == "exec") execl("/proc/self/exe", "hazards", "fork", nullptr);
  if (scene == "fork") return amid_threads(fork_loaders) ? 0 : 1;
  if (scene == "plug_in") return amid_threads([&] { return load_and_unload(argv[2]); }) ? 0 : 1;
  return scene == "threads" && end_threads() ? 0 : 1;
}
