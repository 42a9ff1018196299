// These run no exit handler, so a job that ends well through one would seem to have died. The core has
// them too, for programs that link it.
#include <layermem/source.h>

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

namespace {

/// They are found at the start, because signal handlers call _exit.
void (*next_exit)(int) = nullptr, (*next_quick_exit)(int) = nullptr;

[[gnu::constructor]] void find_next_exit() {
  next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));
  next_quick_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "quick_exit"));
}

}  // namespace

extern "C" LAYERMEM_API void _exit(int status) {
  layermem_on_immediate_exit(status);
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

extern "C" LAYERMEM_API void _Exit(int status) noexcept { _exit(status); }

extern "C" LAYERMEM_API void quick_exit(int status) noexcept {
  layermem_on_immediate_exit(status);
  if (next_quick_exit == nullptr) find_next_exit();
  next_quick_exit(status);
  __builtin_unreachable();
}
