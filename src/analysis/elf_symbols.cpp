#include "analysis/elf_symbols.hpp"

#include "support/build_id.hpp"
#include "support/own_io.hpp"

#include <absl/cleanup/cleanup.h>
#include <cxxabi.h>
#include <fcntl.h>
#include <unistd.h>
#include <libelfin/elf/elf++.hh>

#include <algorithm>
#include <cstdlib>
#include <ranges>

namespace layermem::analysis {
namespace {

constexpr std::size_t most_name_bytes = 1024;

/// It reads the file, where a mapping would raise SIGBUS if the file were cut short meanwhile.
class ElfLoader : public elf::loader {
 public:
  explicit ElfLoader(int file) : file_(file) {}

  const void* load(off_t offset, std::size_t size) override {
    constexpr std::size_t most_bytes = 1U << 30U;
    constexpr std::size_t largest_header = 64;  // libelfin reads one whole, whatever size the file gives
    if (offset < 0 || size > most_bytes || offset > lseek(file_, 0, SEEK_END) - static_cast<off_t>(size)) {
      throw elf::format_error("a part lies outside the file");
    }
    std::vector<char>& part = parts_.emplace_back(size + largest_header);
    if (counted_in(own_bytes_read, pread(file_, part.data(), size, offset)) != static_cast<ssize_t>(size)) {
      throw elf::format_error("a part cannot be read");
    }
    return part.data();
  }

 private:
  int file_;
  std::vector<std::vector<char>> parts_;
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

std::string build_id_of(const elf::elf& library, const struct stat& file) {
  for (const elf::section& section : library.sections()) {
    if (section.get_hdr().type != elf::sht::note) continue;
    const BuildId id =
        BuildId::in_notes({static_cast<const char*>(section.data()), section.size()}, section.get_hdr().addralign);
    if (!id.text().empty()) return std::string(id.text());
  }
  return std::string(BuildId::of_file(file).text());
}

/// Only a function that covers an address names it: the nearest one before it may be another.
void name_from_table(const elf::elf& library, elf::sht type, FunctionNames& names) {
  for (const elf::section& section : library.sections()) {
    // libelfin checks neither the link nor the size.
    if (section.get_hdr().type != type || section.get_hdr().link >= library.sections().size() ||
        section.size() % sizeof(elf::Sym<>) != 0 || std::ranges::count(names | std::views::values, "") == 0) {
      continue;
    }
    for (const elf::sym symbol : section.as_symtab()) {
      const elf::Sym<>& data = symbol.get_data();
      if (data.type() != elf::stt::func || data.shnxd == elf::shn::undef) continue;
      for (auto at = names.lower_bound(data.value); at != names.end() && at->first - data.value < data.size; ++at) {
        if (at->second.empty()) at->second = plain_name(symbol.get_name());
      }
    }
    return;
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

  // A libelfin file and its parts own each other. So it only borrows the loader, and is taken apart at the end.
  ElfLoader loader(file);
  const elf::elf library(std::shared_ptr<elf::loader>(std::shared_ptr<void>(), &loader));
  const absl::Cleanup takes_apart = [&] {
    const_cast<std::vector<elf::section>&>(library.sections()).clear();
    const_cast<std::vector<elf::segment>&>(library.segments()).clear();
  };
  if (library.get_hdr().ei_class != elf::elfclass::_64 || build_id_of(library, status) != build_id) return;
  // Exported names come first, because the others may be their private aliases.
  name_from_table(library, elf::sht::dynsym, names);
  name_from_table(library, elf::sht::symtab, names);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the sites keep their library
}

}  // namespace layermem::analysis
