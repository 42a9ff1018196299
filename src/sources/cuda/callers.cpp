#include "sources/cuda/callers.hpp"

#include <layermem/source.h>

#include <link.h>
#include <unwind.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <span>

namespace layermem::gpu {
namespace {

struct Stack {
  std::array<std::uintptr_t, 48> returns{};  // from the innermost; 0 for a frame that is passed over
  std::size_t size = 0;
  std::size_t in_runtime = 0;  // how many are inside a call of cudart's
  std::uint64_t unloads = 0;
};

_Unwind_Reason_Code add_frame(_Unwind_Context* frame, void* data) {
  Stack& stack = *static_cast<Stack*>(data);
  stack.returns[stack.size++] = _Unwind_GetIP(frame);
  // The first frame whose stack pointer is above the parameters has called cudart.
  const auto parameters = reinterpret_cast<std::uintptr_t>(runtime_parameters);
  if (parameters > reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) && _Unwind_GetCFA(frame) > parameters) {
    stack.in_runtime = stack.size - 1;
    return _URC_END_OF_STACK;
  }
  return stack.size == stack.returns.size() ? _URC_END_OF_STACK : _URC_NO_REASON;
}

bool is_passed_over(const char* path) {
  const char* const slash = std::strrchr(path, '/');
  const char* const name = slash == nullptr ? path : slash + 1;
  return std::ranges::any_of(std::array{"libcuda.so", "libcudart", "libcupti", "libnvidia-", "liblayermem"},
                             [&](const char* start) { return std::strncmp(name, start, std::strlen(start)) == 0; });
}

int pass_over_library(dl_phdr_info* library, std::size_t /*size*/, void* data) {
  Stack& stack = *static_cast<Stack*>(data);
  stack.unloads = library->dlpi_subs;
  if (stack.size == 0) return 1;
  if (!is_passed_over(library->dlpi_name)) return 0;
  for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
    for (std::uintptr_t& address : std::span(stack.returns.data(), stack.size)) {
      if (segment.p_type == PT_LOAD && address - library->dlpi_addr - segment.p_vaddr < segment.p_memsz) address = 0;
    }
  }
  return 0;
}

}  // namespace

// dladdr would wait for a thread that is loading a library, whose constructor may be waiting for the driver.
Caller Caller::of_this_thread() {
  Caller caller;
  if (layermem_wants_sites() == 0) return caller;
  Stack stack;
  _Unwind_Backtrace(add_frame, &stack);
  dl_iterate_phdr(pass_over_library, &stack);
  static constinit std::atomic<std::uint64_t> reported = 0;
  if (reported.exchange(stack.unloads) != stack.unloads) layermem_on_unload();
  caller.unloads_ = stack.unloads;
  for (std::size_t frame = stack.in_runtime; frame < stack.size && caller.address_ == nullptr; ++frame) {
    caller.address_ = reinterpret_cast<const void*>(stack.returns[frame]);
  }
  return caller;
}

void Caller::check_loaded() {
  Stack stack;
  dl_iterate_phdr(pass_over_library, &stack);
  if (stack.unloads != unloads_) address_ = nullptr;
}

}  // namespace layermem::gpu
