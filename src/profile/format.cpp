#include "profile/format.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <cstring>

namespace layermem::profile {

std::uint64_t hash(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t hash(const Header& header) { return XXH3_64bits(&header, offsetof(Header, header_hash)); }

std::uint64_t hash(const Vitals& vitals) { return XXH3_64bits(&vitals, offsetof(Vitals, hash)); }

void set_path(Path& into, std::string_view path) {
  into = {};
  if (path.size() < into.size()) path.copy(into.data(), path.size());
}

std::string_view path_in(const Path& path) { return {path.data(), strnlen(path.data(), path.size())}; }

}  // namespace layermem::profile
