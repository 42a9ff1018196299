// What tells a library from a later one of the same name. Nothing here allocates.
#pragma once

#include <sys/stat.h>

#include <array>
#include <string_view>

namespace layermem {

/// Printable, and without spaces. Empty if it is not known.
class BuildId {
 public:
  /// The linker's, in hexadecimal digits, from a segment or section of ELF notes.
  static BuildId in_notes(std::string_view notes, std::size_t alignment);
  /// For a file that has none: its size and time.
  static BuildId of_file(const struct stat& file);

  [[nodiscard]] std::string_view text() const { return text_.data(); }

 private:
  std::array<char, 65> text_{};
};

}  // namespace layermem
