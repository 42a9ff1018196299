// A plug-in with the shared libstdc++, which prints what it sees of own_runtime.cpp.
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>
#include <stdexcept>
#include <string>

namespace {

std::size_t largest_new = 0;
int while_unwinding = 0;

struct Guard {
  ~Guard() { while_unwinding = std::uncaught_exceptions(); }
};

}  // namespace

#pragma GCC visibility push(default)

std::string library_text(std::size_t size);
void library_throws();
std::new_handler library_new_handler();

void* operator new(std::size_t bytes) {
  if (bytes > largest_new) largest_new = bytes;
  return std::malloc(bytes);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }

extern "C" void print_what_is_shared() {
  try {
    const Guard guard;
    library_throws();
  } catch (const std::runtime_error& error) {
    std::printf("%s, ", error.what());
  }
  std::set_new_handler(std::abort);
  library_text(999);
  std::printf("in flight %d then %d, same handler %d, largest new %zu\n", while_unwinding, std::uncaught_exceptions(),
              static_cast<int>(library_new_handler() == std::abort), largest_new);
}

#pragma GCC visibility pop
