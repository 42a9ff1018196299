#include "profile/format.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>

namespace layermem::profile {

std::uint64_t hash(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t hash(const Header& header) { return XXH3_64bits(&header, offsetof(Header, header_hash)); }

}  // namespace layermem::profile
