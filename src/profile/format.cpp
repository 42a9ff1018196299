#include "profile/format.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstddef>
#include <cstring>
#include <new>

namespace layermem::profile {

std::uint64_t hash(std::string_view bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::uint64_t hash(const Header& header) { return XXH3_64bits(&header, offsetof(Header, header_hash)); }

std::uint64_t hash(const Heartbeat& heartbeat) { return XXH3_64bits(&heartbeat, offsetof(Heartbeat, hash)); }

RunningHash::RunningHash() {
  static_assert(sizeof(XXH3_state_t) <= sizeof state_ && alignof(XXH3_state_t) <= alignof(RunningHash));
  XXH3_64bits_reset(new (state_.data()) XXH3_state_t{});
}

void RunningHash::add(std::string_view bytes) {
  XXH3_64bits_update(reinterpret_cast<XXH3_state_t*>(state_.data()), bytes.data(), bytes.size());
}

std::uint64_t RunningHash::value() const {
  return XXH3_64bits_digest(reinterpret_cast<const XXH3_state_t*>(state_.data()));
}

void set_path(Path& into, std::string_view path) {
  into = {};
  if (path.size() < into.size()) path.copy(into.data(), path.size());
}

std::string_view path_in(const Path& path) { return {path.data(), strnlen(path.data(), path.size())}; }

}  // namespace layermem::profile
