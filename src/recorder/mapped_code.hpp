// Finds the library that some code belongs to. It asks the kernel, because the loader would take a lock.
#pragma once

#include "support/build_id.hpp"

#include <cstdint>

namespace layermem::recorder {

/// It neither allocates nor waits.
class MappedCode {
 public:
  /// `address` is in code that this thread will return to, so its library stays loaded.
  explicit MappedCode(std::uintptr_t address);
  MappedCode(const MappedCode&) = delete;
  MappedCode& operator=(const MappedCode&) = delete;

  std::uintptr_t begin = 0, end = 0;  // of its mapping; 0 if the kernel does not say
  std::uintptr_t bias = 0;            // an address in memory, less that in the file
  std::string_view path;              // empty if it is no library's, as with code made at run time
  BuildId build_id;

 private:
  /// Returns whether it was the line of `address`.
  bool take_line(char* line, std::uintptr_t address);
  /// Returns whether it is an ELF file that has been loaded. `offset` is that of `begin` in the file.
  bool read_headers(std::uintptr_t offset, std::uintptr_t address);

  // The latest mapping of the start of a file.
  std::uintptr_t header_begin_ = 0, header_end_ = 0, header_inode_ = 0;
  std::array<char, 1152> lines_{};  // room for a path of 1,024 bytes
};

}  // namespace layermem::recorder
