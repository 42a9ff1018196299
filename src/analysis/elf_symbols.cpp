#include "analysis/elf_symbols.hpp"

#include "support/build_id.hpp"
#include "support/own_io.hpp"

#include <absl/cleanup/cleanup.h>
#include <cxxabi.h>
#include <elf.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <ranges>
#include <stdexcept>
#include <vector>

namespace layermem::analysis {
namespace {

constexpr std::size_t most_name_bytes = 1024;

/// It reads the file, where a mapping would raise SIGBUS if the file were cut short meanwhile.
template <class Item>
std::vector<Item> read_elf_part(int file, std::uint64_t offset, std::uint64_t size) {
  constexpr std::uint64_t most_bytes = 1U << 30U;
  const auto file_bytes = static_cast<std::uint64_t>(std::max<off_t>(lseek(file, 0, SEEK_END), 0));
  if (size > std::min(most_bytes, file_bytes) || offset > file_bytes - size || size % sizeof(Item) != 0) {
    throw std::runtime_error("a part lies outside the file");
  }
  std::vector<Item> part(size / sizeof(Item));
  if (counted_in(own_bytes_read, pread(file, part.data(), size, static_cast<off_t>(offset))) !=
      static_cast<ssize_t>(size)) {
    throw std::runtime_error("a part cannot be read");
  }
  return part;
}

struct ElfFile {
  /// It has no sections unless it is ELF of this machine's kind.
  explicit ElfFile(int descriptor) : file(descriptor) {
    const Elf64_Ehdr header = read_elf_part<Elf64_Ehdr>(file, 0, sizeof(Elf64_Ehdr)).front();
    if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_ident[EI_CLASS] == ELFCLASS64 &&
        header.e_ident[EI_DATA] == ELFDATA2LSB && header.e_shentsize == sizeof(Elf64_Shdr)) {
      sections = read_elf_part<Elf64_Shdr>(file, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    }
  }

  template <class Item>
  [[nodiscard]] std::vector<Item> read(const Elf64_Shdr& section) const {
    return read_elf_part<Item>(file, section.sh_offset, section.sh_size);
  }

  int file;
  std::vector<Elf64_Shdr> sections;
};

/// `f(int) const` becomes `f`.
std::string without_parameters(std::string name) {
  const std::size_t last = name.rfind(')');
  int depth = 0;
  for (std::size_t at = last; at != std::string::npos; --at) {
    depth += name[at] == ')' ? 1 : name[at] == '(' ? -1 : 0;
    if (depth == 0) return name.substr(0, at);
  }
  return name;
}

std::string plain_name(std::string symbol) {
  // A version, and the compiler's names for parts and copies of a function.
  for (const char* suffix : {"@", ".cold", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".llvm.", "._omp_fn."}) {
    symbol.resize(std::min(symbol.size(), symbol.find(suffix)));
  }
  if (symbol.starts_with("_Z") && symbol.size() <= most_name_bytes) {
    const std::unique_ptr<char, void (*)(void*)> demangled(
        abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
    if (demangled) symbol = without_parameters(demangled.get());
  }
  return symbol.substr(0, most_name_bytes);
}

std::string build_id_of(const ElfFile& library, const struct stat& file) {
  for (const Elf64_Shdr& section : library.sections) {
    if (section.sh_type != SHT_NOTE) continue;
    const std::vector<char> notes = library.read<char>(section);
    const BuildId id = BuildId::in_notes({notes.data(), notes.size()}, section.sh_addralign);
    if (!id.text().empty()) return std::string(id.text());
  }
  return std::string(BuildId::of_file(file).text());
}

/// Only a function that covers an address names it: the nearest one before it may be another.
void name_from_table(const ElfFile& library, Elf64_Word type, FunctionNames& names) {
  const auto table = std::ranges::find(library.sections, type, &Elf64_Shdr::sh_type);
  if (table == library.sections.end() || table->sh_link >= library.sections.size() ||
      std::ranges::count(names | std::views::values, "") == 0) {
    return;
  }
  const std::vector<char> texts = library.read<char>(library.sections[table->sh_link]);
  if (texts.empty() || texts.back() != '\0') return;
  for (const Elf64_Sym& symbol : library.read<Elf64_Sym>(*table)) {
    if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF) continue;
    for (auto at = names.lower_bound(symbol.st_value);
         at != names.end() && at->first - symbol.st_value < symbol.st_size; ++at) {
      if (at->second.empty()) at->second = plain_name(&texts.at(symbol.st_name));
    }
  }
}

}  // namespace

void read_function_names(const std::string& path, const std::string& build_id, FunctionNames& names) try {
  // Merely opening a device or a FIFO may wait, or have effects.
  struct stat status{};
  if (!path.starts_with('/') || stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
  if (file < 0) return;
  const absl::Cleanup closes = [file] { close(file); };
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode)) return;

  const ElfFile library(file);
  if (build_id_of(library, status) != build_id) return;
  // Exported names come first, because the others may be their private aliases.
  name_from_table(library, SHT_DYNSYM, names);
  name_from_table(library, SHT_SYMTAB, names);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the sites keep their library
}

}  // namespace layermem::analysis
