#include "recorder/mapped_code.hpp"

#include "support/own_io.hpp"

#include <fcntl.h>
#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <span>

namespace layermem::recorder {

MappedCode::MappedCode(std::uintptr_t address) {
  const int maps = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
  if (maps < 0) return;
  char* const start = lines_.data();
  bool is_cut = false;  // the line is too long, and its start is gone
  for (char *line = start, *filled = start;;) {
    if (auto* const newline = static_cast<char*>(std::memchr(line, '\n', filled - line))) {
      *newline = '\0';
      if (!is_cut && take_line(line, address)) break;
      line = newline + 1;
      is_cut = false;
      continue;
    }
    if (line == start && filled == start + lines_.size()) line = filled, is_cut = true;
    filled = std::copy(line, filled, start);
    line = start;
    const ssize_t bytes = counted_in(own_bytes_read, read(maps, filled, start + lines_.size() - filled));
    if (bytes <= 0) break;
    filled += bytes;
  }
  close(maps);
}

/// A line is `begin-end r-xp offset major:minor inode path`.
bool MappedCode::take_line(char* line, std::uintptr_t address) {
  const std::uintptr_t first = std::strtoul(line, &line, 16), last = std::strtoul(line + 1, &line, 16);
  const bool is_readable = line[1] == 'r';
  const std::uintptr_t offset = std::strtoul(line + 5, &line, 16);
  if (line = std::strchr(line + 1, ' '); line == nullptr) return false;
  const std::uintptr_t inode = std::strtoul(line, &line, 10);
  if (inode != 0 && offset == 0 && is_readable) header_begin_ = first, header_end_ = last, header_inode_ = inode;
  if (address < first || address >= last) return false;

  begin = first;
  end = last;
  if (inode == 0 || inode != header_inode_ || !read_headers(offset, address)) return true;
  line += std::strspn(line, " ");
  path = line;
  if (constexpr std::string_view deleted = " (deleted)"; path.ends_with(deleted)) {
    path.remove_suffix(deleted.size());
  } else if (struct stat file{}; build_id.text().empty() && stat(line, &file) == 0) {
    build_id = BuildId::of_file(file);
  }
  return true;
}

bool MappedCode::read_headers(std::uintptr_t offset, std::uintptr_t address) {
  using Segment = ElfW(Phdr);
  const auto& header = *reinterpret_cast<const ElfW(Ehdr)*>(header_begin_);
  const std::uintptr_t room = header_end_ - header_begin_;
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_phoff > room ||
      header.e_phnum * sizeof(Segment) > room - header.e_phoff) {
    return false;
  }
  const std::span segments(reinterpret_cast<const Segment*>(header_begin_ + header.e_phoff), header.e_phnum);
  const auto loaded_at = [&](std::uintptr_t place_in_file, unsigned flag) {
    return std::ranges::find_if(segments, [&](const Segment& each) {
      return each.p_type == PT_LOAD && (each.p_flags & flag) != 0 && place_in_file - each.p_offset < each.p_filesz;
    });
  };
  const auto code = loaded_at(address - begin + offset, PF_X);
  if (code == segments.end()) return false;
  bias = begin - offset + code->p_offset - code->p_vaddr;
  // Code may also be mapped a second time, away from the rest of its file.
  const auto first = loaded_at(0, PF_R);
  if (header_begin_ != begin &&
      (first == segments.end() || bias + first->p_vaddr > header_begin_ || bias + code->p_vaddr < header_begin_)) {
    return false;
  }
  for (const Segment& notes : segments) {
    if (notes.p_type == PT_NOTE && build_id.text().empty() && loaded_at(notes.p_offset, PF_R) != segments.end()) {
      build_id =
          BuildId::in_notes({reinterpret_cast<const char*>(bias + notes.p_vaddr), notes.p_filesz}, notes.p_align);
    }
  }
  return true;
}

}  // namespace layermem::recorder
