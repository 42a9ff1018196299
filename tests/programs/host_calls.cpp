// Takes memory in each way that the malloc source covers, each in a layer of its own. Run it with --malloc.
#include <layermem/layermem.hpp>
#include <layermem/pmr.hpp>

#include <fcntl.h>
#include <malloc.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <thread>

namespace {

constexpr std::size_t KiB = 1024, MiB = KiB * KiB, impossible = std::size_t{1} << 60U;

// What the layers keep stays reachable, for the leak checker.
std::array<void* volatile, 64> kept;
std::size_t kept_count = 0;

template <class Pointer>
Pointer keep(Pointer pointer) {
  kept.at(kept_count++) = pointer;
  return pointer;
}

void check(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "wrong: %s\n", what);
  std::exit(1);
}

template <class Body>
void layer(const char* name, Body&& body) {
  const layermem::Call call(layermem::Layer(name), layermem::Phase::forward);
  body();
}

char* map(std::size_t bytes, int protection, void* fixed = nullptr) {
  return static_cast<char*>(
      mmap(fixed, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | (fixed == nullptr ? 0 : MAP_FIXED), -1, 0));
}

void malloc_family() {
  layer("malloc", [] { keep(std::malloc(5000)); });
  layer("huge", [] { keep(std::malloc(64 * MiB)); });
  layer("calloc", [] { keep(std::calloc(100, 50)); });
  layer("realloc", [] { keep(std::realloc(keep(std::malloc(2000)), 5000)); });
  layer("reallocarray", [] { keep(reallocarray(nullptr, 100, 50)); });
  layer("aligned_alloc", [] { keep(std::aligned_alloc(64, 5120)); });
  layer("memalign", [] { keep(memalign(4096, 5000)); });
  layer("valloc", [] { keep(valloc(5000)); });
  layer("posix_memalign", [] {
    void* block = nullptr;
    check(posix_memalign(&block, 64, 5000) == 0 && keep(block) != nullptr, "posix_memalign");
  });
  layer("small", [] {
    for (std::size_t bytes = 1000; bytes < 1024; ++bytes) std::free(keep(std::malloc(bytes)));
  });
  layer("least", [] { keep(std::malloc(1024)); });
  layer("failed_realloc", [] {
    void* block = keep(std::malloc(5000));
    errno = 0;
    check(keep(std::realloc(block, impossible)) == nullptr && errno == ENOMEM, "realloc's failure");
  });
}

void operator_new() {
  layer("new", [] { keep(new char[5000]); });
  layer("aligned_new", [] { operator delete(keep(operator new(5000, std::align_val_t{256})), std::align_val_t{256}); });
  layer("nothrow_new", [] { check(operator new(impossible, std::nothrow) == nullptr, "new's failure"); });
}

void mappings() {
  constexpr int writable = PROT_READ | PROT_WRITE;
  layer("mmap", [] { map(MiB, writable); });
  layer("munmap", [] { munmap(map(MiB, writable) + 256 * KiB, 256 * KiB); });
  layer("mremap", [] { check(mremap(map(MiB, writable), MiB, 3 * MiB, MREMAP_MAYMOVE) != MAP_FAILED, "mremap"); });
  layer("failed_mremap",
        [] { check(mremap(map(MiB, writable), MiB, impossible, 0) == MAP_FAILED, "mremap's failure"); });
  layer("reserve_then_commit", [] {
    char* reserved = map(64 * MiB, PROT_NONE);
    mprotect(reserved, MiB, writable);
    mprotect(reserved, 2 * MiB, writable);
  });
  layer("map_fixed", [] { map(256 * KiB, PROT_NONE, map(MiB, writable)); });
  layer("file", [] {
    const int file = open("/proc/self/exe", O_RDONLY);
    munmap(mmap(nullptr, 8192, writable, MAP_PRIVATE, file, 0), 8192);
    close(file);
  });
}

void overlapping_sources() {
  layer("pmr", [] {
    layermem::pmr::Resource resource;
    const std::pmr::vector<char> scratch(MiB, &resource);
  });
  layer("pool", [] {
    char* segment = keep(static_cast<char*>(std::malloc(8 * MiB)));
    layermem_on_segment_alloc(LAYERMEM_HOST, segment, 8 * MiB);
    layermem_on_alloc(LAYERMEM_HOST, segment + MiB, 3 * MiB);
  });
  layer("report", [] { const layermem::Report report = layermem::Report::current(); });
}

void threads() {
  const auto in_parallel = [](std::size_t bytes) {
#pragma omp parallel num_threads(3)
#pragma omp critical
    keep(std::malloc(bytes));
  };
  in_parallel(1);  // so that the team's own memory is not the layer's
  layer("openmp", [&] { in_parallel(MiB); });
  layer("plain_thread", [] { std::jthread([] { keep(std::malloc(7 * MiB)); }).join(); });
}

}  // namespace

int main() {
  malloc_family();
  operator_new();
  mappings();
  overlapping_sources();
  threads();
  layermem::end_step();
}
