// Reads the names of functions from a library's file.
#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace layermem::analysis {

/// By an address in a library's file. Empty where none is known.
using FunctionNames = std::map<std::uint64_t, std::string>;

/// Fills the names that are empty, demangled and without parameters, if `path` is a sound ELF file of that build.
void read_function_names(const std::string& path, const std::string& build_id, FunctionNames& names);

}  // namespace layermem::analysis
