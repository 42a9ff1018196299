// The malloc family. Each hook forwards to the next allocator in the process, whichever that is.
#include "sources/malloc/source.hpp"

#include <dlfcn.h>
#include <link.h>
#include <malloc.h>
#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace layermem::malloc_source {
namespace {

struct Allocator {
  void* (*malloc)(std::size_t);
  void* (*calloc)(std::size_t, std::size_t);
  void* (*realloc)(void*, std::size_t);
  void (*free)(void*);
  int (*posix_memalign)(void**, std::size_t, std::size_t);
  void* (*aligned_alloc)(std::size_t, std::size_t);
  void* (*memalign)(std::size_t, std::size_t);
  std::size_t (*usable_size)(void*);
};

// dlsym may allocate while it looks for the real allocator. It gets bytes from here, which are never freed.
alignas(16) constinit std::array<std::byte, 16384> bootstrap{};
constinit std::size_t bootstrap_used = 0;

void* bootstrap_malloc(std::size_t bytes) {
  if (bytes >= bootstrap.size() - bootstrap_used) return nullptr;
  void* block = &bootstrap[bootstrap_used];
  bootstrap_used += (bytes + 16) & ~std::size_t{15};
  return block;
}

bool is_bootstrap(const void* block) {
  return reinterpret_cast<std::uintptr_t>(block) - reinterpret_cast<std::uintptr_t>(bootstrap.data()) <
         bootstrap.size();
}

constinit Allocator next{};

template <class Function>
void find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

/// Runs at the first allocation of the process, which comes before any second thread.
[[gnu::noinline]] void find_next_allocator() {
  next.malloc = bootstrap_malloc;
  next.calloc = [](std::size_t count, std::size_t size) { return bootstrap_malloc(count * size); };
  next.free = [](void*) {};
  Allocator found{};
  find(found.malloc, "malloc");
  find(found.calloc, "calloc");
  find(found.realloc, "realloc");
  find(found.free, "free");
  find(found.posix_memalign, "posix_memalign");
  find(found.aligned_alloc, "aligned_alloc");
  find(found.memalign, "memalign");
  find(found.usable_size, "malloc_usable_size");
  next = found;
}

const Allocator& real() {
  if (next.malloc == nullptr) [[unlikely]] {
    find_next_allocator();
  }
  return next;
}

// free is not told the size, so the usable size decides whether a block is known. A block that is known but was
// requested below the minimum is reported with 0 bytes, so that its free is no surprise.

bool is_known(const Hook& hook, void* block) {
  return hook.reports() && block != nullptr &&
         (hook.least() == 0 || next.usable_size == nullptr || next.usable_size(block) >= hook.least());
}

void* report(const Hook& hook, void* block, std::size_t bytes, const void* caller) {
  if (!hook.reports()) return block;
  if (block == nullptr) [[unlikely]] {
    if (bytes != 0 && errno == ENOMEM) layermem_on_system_alloc_from(LAYERMEM_HOST, nullptr, bytes, caller);
  } else if (bytes >= hook.least()) {
    layermem_on_system_alloc_from(LAYERMEM_HOST, block, bytes, caller);
  } else if (is_known(hook, block)) {
    layermem_on_system_alloc(LAYERMEM_HOST, block, 0);
  }
  return block;
}

std::size_t product(std::size_t count, std::size_t size) {
  std::size_t bytes = 0;
  return __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes;
}

void* allocate(std::size_t bytes, const void* caller) {
  const Hook hook;
  return report(hook, real().malloc(bytes), bytes, caller);
}

int allocate_aligned(void** block, std::size_t alignment, std::size_t bytes, const void* caller) {
  const Hook hook;
  const int error = real().posix_memalign(block, alignment, bytes);
  if (error == 0) report(hook, *block, bytes, caller);
  if (error == ENOMEM && hook.reports()) layermem_on_system_alloc_from(LAYERMEM_HOST, nullptr, bytes, caller);
  return error;
}

void* reallocate(void* block, std::size_t bytes, const void* caller) {
  if (block == nullptr) return allocate(bytes, caller);
  if (is_bootstrap(block)) [[unlikely]] {
    void* moved = allocate(bytes, caller);
    const auto available =
        static_cast<std::size_t>(bootstrap.data() + bootstrap.size() - static_cast<std::byte*>(block));
    return moved == nullptr ? nullptr : std::memmove(moved, block, std::min(bytes, available));
  }
  const Hook hook;
  const bool known = is_known(hook, block);
  if (known) layermem_on_system_free(LAYERMEM_HOST, block);
  void* moved = real().realloc(block, bytes);
  if (moved == nullptr && bytes != 0 && known) {
    layermem_undo_system_free(LAYERMEM_HOST, block, next.usable_size == nullptr ? 0 : next.usable_size(block));
  }
  return report(hook, moved, bytes, caller);
}

void release(void* block) {
  if (block == nullptr || is_bootstrap(block)) return;
  // The loader frees its record of a library after it has unmapped that, and before it can load another.
  if (_r_debug.r_state == r_debug::RT_DELETE) [[unlikely]] {
    layermem_on_unload();
  }
  // The allocator is about to read the block's header; this lets that cache miss overlap with the report.
  __builtin_prefetch(static_cast<char*>(block) - sizeof(std::size_t), 1);
  const Hook hook;
  if (is_known(hook, block)) layermem_on_system_free(LAYERMEM_HOST, block);
  real().free(block);
}

std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

bool is_switched_off() {
  const char* value = std::getenv("LAYERMEM_MALLOC");
  return value != nullptr && std::ranges::any_of(std::array{"0", "off", "no", "false", "n", "f"},
                                                 [&](const char* word) { return strcasecmp(value, word) == 0; });
}

/// False if the program, or a library before this one, has a malloc that does not pass calls on.
bool is_reached() {
  void* (*const volatile first_malloc)(std::size_t) = std::malloc;
  std::free(first_malloc(1));
  return next.malloc != nullptr;
}

/// Another library's malloc_usable_size must not see this allocator's blocks. Without one, every block is known.
void check_usable_size() {
  Dl_info allocates{}, measures{};
  dladdr(reinterpret_cast<void*>(next.malloc), &allocates);
  dladdr(reinterpret_cast<void*>(next.usable_size), &measures);
  if (allocates.dli_fbase != measures.dli_fbase) next.usable_size = nullptr;
}

/// glibc keeps exit handlers in blocks of 32, and layermem's libraries have filled part of one. With a fresh block, the
/// program needs its next no sooner than it would without them. It is not malloc's, because exit frees it, perhaps in
/// a signal handler that has interrupted malloc.
void renew_exit_handlers() {
  static constinit decltype(next.calloc) real_calloc = nullptr;
  real_calloc = next.calloc;
  next.calloc = [](std::size_t count, std::size_t size) {
    next.calloc = real_calloc;
    return bootstrap_malloc(count * size);
  };
  for (int i = 0; i < 32 && next.calloc != real_calloc; ++i) std::atexit([] {});
  next.calloc = real_calloc;
}

[[gnu::constructor]] void switch_on() {
  if (is_switched_off()) return;
  layermem_pause();
  if (is_reached()) {
    check_usable_size();
    prepare_mappings();
    renew_exit_handlers();
    const std::size_t least = layermem_min_block();
    layermem_add_source(LAYERMEM_HOST, "malloc", least);
    min_block = least;
  } else {
    layermem_warn(
        "another malloc comes before the malloc source, so nothing is followed; link or preload liblayermem_malloc.so "
        "first");
  }
  layermem_resume();
}

}  // namespace
}  // namespace layermem::malloc_source

using namespace layermem::malloc_source;

/// Lets the core see that this library is loaded.
LAYERMEM_HOOK void layermem_malloc_source() {}
/// Lets it see that this thread has left a hook by a longjmp.
LAYERMEM_HOOK unsigned* layermem_malloc_open_hooks() { return &open_hooks; }

LAYERMEM_HOOK void* malloc(std::size_t bytes) noexcept { return allocate(bytes, own_caller()); }
LAYERMEM_HOOK void free(void* block) noexcept { release(block); }
LAYERMEM_HOOK void* realloc(void* block, std::size_t bytes) noexcept { return reallocate(block, bytes, own_caller()); }

LAYERMEM_HOOK void* reallocarray(void* block, std::size_t count, std::size_t size) noexcept {
  return reallocate(block, product(count, size), own_caller());
}

LAYERMEM_HOOK void* calloc(std::size_t count, std::size_t size) noexcept {
  const Hook hook;
  return report(hook, real().calloc(count, size), product(count, size), own_caller());
}

LAYERMEM_HOOK int posix_memalign(void** block, std::size_t alignment, std::size_t bytes) noexcept {
  return allocate_aligned(block, alignment, bytes, own_caller());
}

LAYERMEM_HOOK void* aligned_alloc(std::size_t alignment, std::size_t bytes) noexcept {
  const Hook hook;
  return report(hook, real().aligned_alloc(alignment, bytes), bytes, own_caller());
}

LAYERMEM_HOOK void* memalign(std::size_t alignment, std::size_t bytes) noexcept {
  const Hook hook;
  return report(hook, real().memalign(alignment, bytes), bytes, own_caller());
}

// Not every allocator has these two, and glibc's must not be mixed with another's free.

LAYERMEM_HOOK void* valloc(std::size_t bytes) noexcept {
  const Hook hook;
  return report(hook, real().memalign(page_size(), bytes), bytes, own_caller());
}

LAYERMEM_HOOK void* pvalloc(std::size_t bytes) noexcept {
  const Hook hook;
  const std::size_t pages = bytes == 0 ? 1 : (bytes - 1) / page_size() + 1, rounded = product(pages, page_size());
  return report(hook, real().memalign(page_size(), rounded), rounded, own_caller());
}
