// What the Python package's reader of frames offers this adapter. Each function looks at the calling thread alone, and
// takes no lock, not even Python's.
#pragma once

#include <array>
#include <cstdint>

namespace layermem::python {

/// An instruction of a code object. Equal places have equal lines, even if an address has been used again.
struct Place {
  const void* code;  // null if there is none
  std::uint32_t offset, generation;
};

struct Places {
  Place site, own_site;
  bool is_internal;  // every frame is PyTorch's or the standard library's, so `site` is just the innermost
};

struct SourceLine {
  std::array<char, 2048> file;
  std::array<char, 512> function;
  std::uint32_t line;
};

struct FrameReader {
  const void* (*innermost_frame)();
  /// Among the frames from `inner` to before `outer`. Null is no bound.
  void (*find)(const void* inner, const void* outer, Places* found);
  /// Only while the place's code is running.
  void (*describe)(const Place* place, SourceLine* line);
};

}  // namespace layermem::python
