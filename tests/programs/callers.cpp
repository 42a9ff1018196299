// Asks for memory from functions with known names: callers SCENE [LIBRARY]... Each block has a size of its own.
#include <layermem/layermem.hpp>

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <barrier>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>
#include <thread>
#include <vector>

// The store keeps the call from becoming a jump, which would return to the caller's caller.
#define WAY(name, request) \
  [[gnu::noinline]] void name([[maybe_unused]] std::size_t bytes) { kept = (request); }

namespace ways {

std::atomic<void*> kept;
constexpr std::align_val_t line{64};
constexpr int anonymous = MAP_PRIVATE | MAP_ANONYMOUS, writable = PROT_READ | PROT_WRITE;
void* scratch;

WAY(by_malloc, malloc(bytes))
WAY(by_calloc, calloc(1, bytes))
WAY(by_realloc, realloc(malloc(1), bytes))
WAY(by_reallocarray, reallocarray(nullptr, 1, bytes))
WAY(by_posix_memalign, posix_memalign(&scratch, 64, bytes) == 0 ? scratch : nullptr)
WAY(by_aligned_alloc, aligned_alloc(64, bytes))
WAY(by_memalign, memalign(64, bytes))
WAY(by_valloc, valloc(bytes))
WAY(by_pvalloc, pvalloc(bytes))
WAY(by_new, operator new(bytes))
WAY(by_new_array, operator new[](bytes))
WAY(by_new_aligned, operator new(bytes, line))
WAY(by_new_array_aligned, operator new[](bytes, line))
WAY(by_new_nothrow, operator new(bytes, std::nothrow))
WAY(by_new_array_nothrow, operator new[](bytes, std::nothrow))
WAY(by_new_aligned_nothrow, operator new(bytes, line, std::nothrow))
WAY(by_new_array_aligned_nothrow, operator new[](bytes, line, std::nothrow))
WAY(by_mmap, mmap(nullptr, bytes, writable, anonymous, -1, 0))
WAY(by_mmap64, mmap64(nullptr, bytes, writable, anonymous, -1, 0))
WAY(by_mremap, mremap(mmap(nullptr, 1, writable, anonymous, -1, 0), 1, bytes, MREMAP_MAYMOVE))
WAY(by_mprotect, mprotect(mmap(nullptr, bytes, PROT_NONE, anonymous, -1, 0), bytes, writable) == 0 ? &kept : nullptr)

[[gnu::noinline]] void from_three_places(std::size_t bytes) {
  kept = malloc(bytes);
  kept = calloc(1, bytes);
  kept = malloc(bytes + 1);
}

}  // namespace ways

namespace {

using namespace ways;
constexpr std::size_t unit = 65536;

void in_every_way() {
  for (std::size_t bytes = 0; const auto way : {by_malloc,
                                                by_calloc,
                                                by_realloc,
                                                by_reallocarray,
                                                by_posix_memalign,
                                                by_aligned_alloc,
                                                by_memalign,
                                                by_valloc,
                                                by_pvalloc,
                                                by_new,
                                                by_new_array,
                                                by_new_aligned,
                                                by_new_array_aligned,
                                                by_new_nothrow,
                                                by_new_array_nothrow,
                                                by_new_aligned_nothrow,
                                                by_new_array_aligned_nothrow,
                                                by_mmap,
                                                by_mmap64,
                                                by_mremap,
                                                by_mprotect}) {
    way(bytes += unit);
  }
}

void fail() {
  for (std::size_t bytes = std::size_t{1} << 48U;
       const auto way : {by_malloc, by_posix_memalign, by_new_nothrow, by_mmap}) {
    way(bytes += unit);
    layermem::end_step();
  }
}

/// Prints where each library's function was.
void load_in_turn(char** libraries) {
  for (std::size_t bytes = unit; *libraries != nullptr; bytes += unit) {
    void* library = dlopen(*libraries++, RTLD_NOW);
    auto* const make = reinterpret_cast<void (*)(std::size_t)>(dlsym(library, "make"));
    make(bytes);
    std::printf("%p\n", reinterpret_cast<void*>(make));
    dlclose(library);
  }
}

/// While a thread holds the loader's lock, others meet the same new sites at once.
void beside_the_loader() {
  constexpr int count = 4;
  static std::barrier<> together(count + 1);
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) {
    threads.emplace_back([] {
      together.arrive_and_wait();
      by_malloc(unit);
      by_mmap(2 * unit);
      together.arrive_and_wait();
    });
  }
  dl_iterate_phdr(
      [](dl_phdr_info*, std::size_t, void*) { return together.arrive_and_wait(), together.arrive_and_wait(), 1; },
      nullptr);
}

/// This handler is older than layermem's, so it runs while that one holds its lock.
void allocate_in_fork() { by_malloc(unit); }
[[gnu::section(".preinit_array"), gnu::used]] void (*const before_libraries)() = [] {
  pthread_atfork(allocate_in_fork, nullptr, nullptr);
};

void with_own_sites() {
  static const layermem::CodeSite outer("concat");
  static const layermem::CodeSite inner;
  {
    const layermem::AtSite at_outer(outer);
    {
      const layermem::AtSite at_inner(inner);
      by_malloc(unit);
      std::thread(by_malloc, 2 * unit).join();
    }
    by_mmap(3 * unit);
  }
  by_malloc(4 * unit);
}

}  // namespace

int main(int /*count*/, char** words) {
  const std::string_view scene = words[1];
  if (scene == "ways" || scene == "killed") in_every_way();
  if (scene == "killed") std::raise(SIGKILL);
  if (scene == "places") from_three_places(unit);
  if (scene == "fail") fail();
  if (scene == "load") load_in_turn(words + 2);
  if (scene == "loader") beside_the_loader();
  if (scene == "fork" && fork() == 0) _exit(0);
  if (scene == "directory") kept = opendir(".");
  if (scene == "own") with_own_sites();
  for (int i = 0; scene == "again" && i < 2; ++i) {
    layermem_stop();
    layermem_start(words[2]);
    by_malloc(unit);
    words[2] = words[3];
  }
  layermem_stop();
}
