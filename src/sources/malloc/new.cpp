// operator new and delete. The C++ library's own would reach the malloc hooks too, but it rounds aligned sizes up, and
// allocators such as jemalloc replace it with one that does not call malloc.
#include "sources/malloc/source.hpp"

#include <algorithm>
#include <cstdlib>
#include <new>

namespace {

using layermem::malloc_source::caller_of_new;
using layermem::malloc_source::own_caller;

void* allocate(std::size_t bytes, std::size_t alignment) {
  if (alignment == 0) return std::malloc(bytes);
  void* block = nullptr;
  return posix_memalign(&block, std::max(alignment, sizeof(void*)), bytes) == 0 ? block : nullptr;
}

void* allocate_or_throw(const void* caller, std::size_t bytes, std::align_val_t alignment = {}) {
  for (;;) {
    caller_of_new = caller;
    if (void* block = allocate(bytes, static_cast<std::size_t>(alignment))) return block;
    const std::new_handler handler = std::get_new_handler();
    if (handler == nullptr) throw std::bad_alloc();
    handler();
  }
}

/// The standard defines the other forms through the two plain ones, which a program may have replaced.
template <class Allocate>
void* or_null(const void* caller, Allocate&& allocate) noexcept {
  caller_of_new = caller;
  try {
    return allocate();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

}  // namespace

#pragma GCC visibility push(default)

void* operator new(std::size_t bytes) { return allocate_or_throw(own_caller(), bytes); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate_or_throw(own_caller(), bytes, alignment);
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }

void* operator new[](std::size_t bytes) {
  caller_of_new = own_caller();
  return operator new(bytes);
}
void* operator new[](std::size_t bytes, std::align_val_t alignment) {
  caller_of_new = own_caller();
  return operator new(bytes, alignment);
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return or_null(own_caller(), [&] { return operator new(bytes); });
}
void* operator new[](std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return or_null(own_caller(), [&] { return operator new[](bytes); });
}
void* operator new(std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return or_null(own_caller(), [&] { return operator new(bytes, alignment); });
}
void* operator new[](std::size_t bytes, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  return or_null(own_caller(), [&] { return operator new[](bytes, alignment); });
}

void operator delete(void* block, std::size_t /*bytes*/) noexcept { operator delete(block); }
void operator delete(void* block, const std::nothrow_t& /*tag*/) noexcept { operator delete(block); }
void operator delete[](void* block) noexcept { operator delete(block); }
void operator delete[](void* block, std::size_t /*bytes*/) noexcept { operator delete[](block); }
void operator delete[](void* block, const std::nothrow_t& /*tag*/) noexcept { operator delete[](block); }

void operator delete(void* block, std::size_t /*bytes*/, std::align_val_t alignment) noexcept {
  operator delete(block, alignment);
}
void operator delete(void* block, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  operator delete(block, alignment);
}
void operator delete[](void* block, std::align_val_t alignment) noexcept { operator delete(block, alignment); }
void operator delete[](void* block, std::size_t /*bytes*/, std::align_val_t alignment) noexcept {
  operator delete[](block, alignment);
}
void operator delete[](void* block, std::align_val_t alignment, const std::nothrow_t& /*tag*/) noexcept {
  operator delete[](block, alignment);
}

#pragma GCC visibility pop
