#include "support/build_id.hpp"

#include <link.h>

#include <cstdio>
#include <cstring>

namespace layermem {

BuildId BuildId::in_notes(std::string_view notes, std::size_t alignment) {
  const auto padded = [mask = alignment == 8 ? 7UL : 3UL](std::size_t bytes) { return (bytes + mask) & ~mask; };
  BuildId id;
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const std::size_t begin = padded(sizeof note + note.n_namesz), end = begin + note.n_descsz;
    if (end > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && note.n_namesz == 4 && std::memcmp(&notes[sizeof note], "GNU", 4) == 0) {
      for (std::size_t digit = 0; digit / 2 < note.n_descsz && digit + 1 < id.text_.size(); ++digit) {
        const auto byte = static_cast<unsigned char>(notes[begin + digit / 2]);
        id.text_[digit] = "0123456789abcdef"[digit % 2 == 0 ? byte / 16 : byte % 16];
      }
      break;
    }
    if (padded(end) > notes.size()) break;
    notes.remove_prefix(padded(end));
  }
  return id;
}

BuildId BuildId::of_file(const struct stat& file) {
  BuildId id;
  std::snprintf(id.text_.data(), id.text_.size(), "%ld@%ld.%09ld", file.st_size, file.st_mtim.tv_sec,
                file.st_mtim.tv_nsec);
  return id;
}

}  // namespace layermem
