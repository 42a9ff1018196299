// The tree that layers' names spell.
#pragma once

#include <string_view>

namespace layermem {

inline constexpr const char* outside_layer = "(outside)";
inline constexpr const char* shared_memory_layer = "(shared memory)";
inline constexpr const char* cublas_layer = "(cuBLAS)";
inline constexpr const char* workers_layer = "(workers)";

/// The name up to its last dot. Empty for a root, and for layermem's own parenthesised rows.
constexpr std::string_view parent_of(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return dot == std::string_view::npos || name.starts_with('(') ? std::string_view() : name.substr(0, dot);
}

/// The ancestor with `depth` components, or the layer itself if it has no more than that.
constexpr std::string_view ancestor_at(std::string_view name, int depth) {
  if (name.starts_with('(')) return name;
  std::size_t end = 0;
  for (; depth > 0 && end != std::string_view::npos; --depth) end = name.find('.', end + 1);
  return name.substr(0, end);
}

}  // namespace layermem
