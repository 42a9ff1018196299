// Anonymous mappings, which count while they are writable. glibc's own, for malloc and for stacks, do not come here.
#include "sources/malloc/mappings.hpp"
#include "sources/malloc/source.hpp"

#include <dlfcn.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>
#include <memory>

namespace layermem::malloc_source {
namespace {

constinit Mappings* mappings = nullptr;

/// The next definition, so that libraries which watch mappings (MPI, UCX) still see them. It is null until the
/// constructor has run, since dlsym may allocate, and an allocator may be the caller.
constinit decltype(&::mmap) next_mmap = nullptr;
constinit decltype(&::munmap) next_munmap = nullptr;
constinit decltype(&::mprotect) next_mprotect = nullptr;
constinit decltype(&::mremap) next_mremap = nullptr;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }  // NOLINT(performance-no-int-to-ptr)

/// Empty if the kernel would refuse the range.
Range pages_of(const void* address, std::size_t bytes) {
  const auto page = static_cast<Address>(sysconf(_SC_PAGESIZE));
  const auto begin = reinterpret_cast<Address>(address);
  const Address end = (begin + bytes + page - 1) & ~(page - 1);
  return {begin, begin % page == 0 && end > begin && bytes < Address{1} << 56U ? end : begin};
}

/// With no memory or no lock the job goes on, with one mapping unseen.
template <class Change>
void with_mappings(Change&& change) {
  const int error = errno;
  int cancel_type = 0;
  pthread_setcanceltype(PTHREAD_CANCEL_DEFERRED, &cancel_type);
  if (layermem_lock(&mappings->mutex) == 0) {
    if (node_pool.has_enough()) change(*mappings);
    layermem_unlock(&mappings->mutex);
  }
  pthread_setcanceltype(cancel_type, nullptr);
  errno = error;
}

enum class Was : std::uint8_t { unknown, read_only, writable };

Was forget(Range pages) {
  Was was = Was::unknown;
  with_mappings([&](Mappings& known) {
    if (known.read_only.remove(pages) != 0) was = Was::read_only;
    if (known.writable.remove(pages) != 0) was = Was::writable;
  });
  if (was == Was::writable) layermem_on_system_unmap(LAYERMEM_HOST, pointer(pages.begin), pages.size());
  return was;
}

void remember(void* address, std::size_t bytes, bool writable) {
  with_mappings([&](Mappings& known) { (writable ? known.writable : known.read_only).add(pages_of(address, bytes)); });
}

void follow(const Hook& hook, void* address, std::size_t bytes, bool writable, const void* caller) {
  remember(address, bytes, writable);
  if (writable && bytes >= hook.least()) layermem_on_system_map_from(LAYERMEM_HOST, address, bytes, caller);
}

[[gnu::noinline]] void* map(void* wanted, std::size_t bytes, int protection, int flags, int file, off_t offset,
                            const void* caller) {
  const Hook hook;
  void* address = next_mmap != nullptr ? next_mmap(wanted, bytes, protection, flags, file, offset)
                                       : pointer(syscall(SYS_mmap, wanted, bytes, protection, flags, file, offset));
  if (!hook.reports()) return address;
  const bool anonymous = (flags & MAP_ANONYMOUS) != 0, writable = (protection & PROT_WRITE) != 0;
  if (address == MAP_FAILED) {
    if (anonymous && writable && errno == ENOMEM) layermem_on_system_map_from(LAYERMEM_HOST, nullptr, bytes, caller);
    return address;
  }
  forget(pages_of(address, bytes));  // what MAP_FIXED replaced, or what was unmapped behind our back
  if (anonymous) follow(hook, address, bytes, writable, caller);
  return address;
}

void protect(const Hook& hook, Range pages, bool writable, const void* caller) {
  for (;;) {
    std::optional<Range> changed;
    with_mappings([&](Mappings& known) {
      auto& from = writable ? known.read_only : known.writable;
      changed = from.first_within(pages);
      if (!changed) return;
      from.remove(*changed);
      (writable ? known.writable : known.read_only).add(*changed);
    });
    if (!changed) return;
    const auto bytes = static_cast<std::size_t>(changed->size());
    if (!writable) layermem_on_system_unmap(LAYERMEM_HOST, pointer(changed->begin), bytes);
    if (writable && bytes >= hook.least()) {
      layermem_on_system_map_from(LAYERMEM_HOST, pointer(changed->begin), bytes, caller);
    }
    pages.begin = changed->end;
  }
}

void* remap(void* old, std::size_t old_bytes, std::size_t bytes, int flags, void* wanted, const void* caller) {
  const Hook hook;
  const Was was = hook.reports() ? forget(pages_of(old, old_bytes)) : Was::unknown;
  void* address = next_mremap != nullptr ? next_mremap(old, old_bytes, bytes, flags, wanted)
                                         : pointer(syscall(SYS_mremap, old, old_bytes, bytes, flags, wanted));
  if (!hook.reports()) return address;
  if (address != MAP_FAILED) {
    forget(pages_of(address, bytes));
    if (was != Was::unknown) follow(hook, address, bytes, was == Was::writable, caller);
  } else if (was != Was::unknown) {
    remember(old, old_bytes, was == Was::writable);
    if (was == Was::writable) layermem_undo_system_free(LAYERMEM_HOST, old, old_bytes);
  }
  return address;
}

}  // namespace

void prepare_mappings() {
  next_mmap = reinterpret_cast<decltype(next_mmap)>(dlsym(RTLD_NEXT, "mmap"));
  next_munmap = reinterpret_cast<decltype(next_munmap)>(dlsym(RTLD_NEXT, "munmap"));
  next_mprotect = reinterpret_cast<decltype(next_mprotect)>(dlsym(RTLD_NEXT, "mprotect"));
  next_mremap = reinterpret_cast<decltype(next_mremap)>(dlsym(RTLD_NEXT, "mremap"));
  mappings = new Mappings;  // hooks run until the process ends
  // Another thread may hold the mutex at a fork, so the child starts afresh, as its recording does.
  pthread_atfork(nullptr, nullptr, [] {
    node_pool = {};
    std::construct_at(mappings);
  });
}

}  // namespace layermem::malloc_source

using namespace layermem::malloc_source;

LAYERMEM_HOOK void* mmap(void* address, std::size_t bytes, int protection, int flags, int file, off_t offset) noexcept {
  return map(address, bytes, protection, flags, file, offset, own_caller());
}

LAYERMEM_HOOK void* mmap64(void* address, std::size_t bytes, int protection, int flags, int file,
                           off64_t offset) noexcept {
  return map(address, bytes, protection, flags, file, offset, own_caller());
}

LAYERMEM_HOOK int munmap(void* address, std::size_t bytes) noexcept {
  const Hook hook;
  if (hook.reports()) forget(pages_of(address, bytes));
  return next_munmap != nullptr ? next_munmap(address, bytes) : static_cast<int>(syscall(SYS_munmap, address, bytes));
}

LAYERMEM_HOOK int mprotect(void* address, std::size_t bytes, int protection) noexcept {
  const Hook hook;
  const int result = next_mprotect != nullptr ? next_mprotect(address, bytes, protection)
                                              : static_cast<int>(syscall(SYS_mprotect, address, bytes, protection));
  if (result == 0 && hook.reports()) {
    protect(hook, pages_of(address, bytes), (protection & PROT_WRITE) != 0, own_caller());
  }
  return result;
}

LAYERMEM_HOOK void* mremap(void* old, std::size_t old_bytes, std::size_t bytes, int flags, ...) noexcept {
  std::va_list rest;
  va_start(rest, flags);
  void* wanted = (flags & MREMAP_FIXED) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  return remap(old, old_bytes, bytes, flags, wanted, own_caller());
}
