// For a library that has its own, hidden copy of libstdc++. What must be one in a process is still the job's, if it has
// a C++ runtime: operator new, the count of exceptions in flight, and the handlers. cmake/runtime.cmake has the linker
// send each call of NAME to __wrap_NAME, and each of __real_NAME to NAME.
#include <layermem/layermem.h>

#include <dlfcn.h>
#include <link.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <new>

#pragma weak layermem_pause
#pragma weak layermem_resume

namespace layermem::runtime {

/// The Itanium ABI's __cxa_eh_globals.
struct Exceptions {
  void* caught;
  unsigned uncaught;
};

// A weak reference takes nothing from libstdc++.a. So the loader binds these to the job's, or leaves them null.
[[gnu::weak]] void* jobs_new(std::size_t bytes) asm("__real__Znwm");
[[gnu::weak]] void jobs_delete(void* block) noexcept asm("__real__ZdlPv");
[[gnu::weak]] Exceptions* jobs_exceptions() noexcept asm("__real___cxa_get_globals");

std::terminate_handler own_terminate_handler() noexcept asm("__real__ZSt13get_terminatev");

void* allocate(std::size_t bytes) asm("__wrap__Znwm");
void release(void* block) noexcept asm("__wrap__ZdlPv");
void release_sized(void* block, std::size_t bytes) noexcept asm("__wrap__ZdlPvm");
Exceptions* exceptions() noexcept asm("__wrap___cxa_get_globals");
Exceptions* exceptions_fast() noexcept asm("__wrap___cxa_get_globals_fast");
std::new_handler new_handler() noexcept asm("__wrap__ZSt15get_new_handlerv");
std::terminate_handler terminate_handler() noexcept asm("__wrap__ZSt13get_terminatev");
[[noreturn]] void terminate() noexcept asm("__wrap__ZSt9terminatev");

namespace {

/// Null if the job has no C++ runtime yet. A plug-in, such as a Python module, may bring one at any time.
template <class Function>
Function* jobs_function(const char* name) {
  if (jobs_exceptions != nullptr) return reinterpret_cast<Function*>(dlsym(RTLD_DEFAULT, name));
  const auto is_runtime = [](dl_phdr_info* library, std::size_t /*size*/, void* /*data*/) {
    return static_cast<int>(std::strstr(library->dlpi_name, "libstdc++.so.6") != nullptr);
  };
  if (dl_iterate_phdr(is_runtime, nullptr) == 0) return nullptr;
  void* const library = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
  return library == nullptr ? nullptr : reinterpret_cast<Function*>(dlsym(library, name));
}

// libstdc++ allocates its reserve for exceptions between these two, so that it does not count as the job's.
[[gnu::constructor(101)]] void before_reserve() {
  if (layermem_pause != nullptr) layermem_pause();
}
[[gnu::constructor]] void after_reserve() {
  if (layermem_resume != nullptr) layermem_resume();
}

}  // namespace

void* allocate(std::size_t bytes) {
  if (jobs_new != nullptr) return jobs_new(bytes);
  if (void* block = std::malloc(bytes)) return block;
  throw std::bad_alloc();
}

void release(void* block) noexcept { jobs_delete != nullptr ? jobs_delete(block) : std::free(block); }
void release_sized(void* block, std::size_t /*bytes*/) noexcept { release(block); }

Exceptions* exceptions() noexcept {
  if (jobs_exceptions != nullptr) return jobs_exceptions();
  static constinit thread_local Exceptions own{};
  static constinit std::atomic<Exceptions* (*)()> found = nullptr;
  if (own.caught != nullptr) return &own;  // a handler ends with the list that it began with
  if (found == nullptr) found = jobs_function<Exceptions*()>("__cxa_get_globals");
  return found == nullptr ? &own : found.load()();
}

Exceptions* exceptions_fast() noexcept { return exceptions(); }

std::new_handler new_handler() noexcept {
  const auto get = jobs_function<std::new_handler()>("_ZSt15get_new_handlerv");
  return get == nullptr ? nullptr : get();
}

std::terminate_handler terminate_handler() noexcept {
  static constinit std::atomic<std::terminate_handler (*)()> found = nullptr;  // every throw asks
  if (found == nullptr) found = jobs_function<std::terminate_handler()>("_ZSt13get_terminatev");
  return found == nullptr ? own_terminate_handler() : found.load()();
}

void terminate() noexcept {
  terminate_handler()();
  std::abort();
}

}  // namespace layermem::runtime
