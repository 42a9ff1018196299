// A library with a hidden copy of libstdc++, as those of the portable wheel are.
#include <cstring>
#include <new>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)

std::string library_text(std::size_t size) {
  std::string text(size, 'x');
  return text;
}

void library_throws() { throw std::runtime_error("thrown"); }

std::new_handler library_new_handler() { return std::get_new_handler(); }

extern "C" int catches_its_own() {
  try {
    library_throws();
  } catch (const std::exception& error) {
    return static_cast<int>(std::strlen(error.what()));
  }
  return 0;
}

#pragma GCC visibility pop
