// The profile file's header; docs/reference/file-format.md has the whole layout.
#pragma once

#include "journal/event.hpp"

#include <layermem/figures.hpp>

#include <array>
#include <cstdint>
#include <string_view>

namespace layermem::profile {

inline constexpr std::uint32_t format_version = 4;
inline constexpr std::array<char, 8> magic{'L', 'A', 'Y', 'E', 'R', 'M', 'E', 'M'};
inline constexpr std::string_view extension = ".lmem";
inline constexpr std::uint64_t journal_offset = 4096;

/// Why a process records.
enum class Origin : std::uint16_t {
  helper,       // it only inherited the variables
  program,      // `layermem run` started it
  launched,     // a launcher started it and gave it a rank
  participant,  // it called start or entered a layer
};

struct Identity {
  std::int32_t rank = 0, world_size = 1;
  Origin origin{};
  std::uint8_t lacks_size = 0;  // 1 if the launcher gave none, so that `world_size` is only `rank` + 1
  std::uint8_t restarts = 0;    // as the launcher's agent on this node counts them
  std::uint32_t pid = 0;
  std::uint64_t job = 0;  // a hash of the launcher's job
  std::int64_t started_ns = 0;
  std::array<std::uint32_t, 8> ancestors{};  // a participant's: process ids, from its parent's up
};

struct Header {
  std::array<char, 8> magic = profile::magic;
  std::uint32_t version = format_version;
  std::uint32_t stopped_early = 0;
  Identity identity;
  std::uint64_t journal_events = 0;    // the ring's capacity; 0 if the file has none
  std::uint64_t journal_position = 0;  // of the first event that the saved state does not hold
  std::uint64_t state_offset = 0, state_bytes = 0, state_hash = 0;
  std::uint64_t header_hash = 0;  // of the bytes before it
};
static_assert(sizeof(Header) == 128);

constexpr std::uint64_t end_of_journal(const Header& header) {
  return journal_offset + header.journal_events * sizeof(journal::Event);
}

/// Whether the file is the one that replaces a running process's.
constexpr bool is_settled(const Header& header) { return header.state_offset == sizeof header; }

/// A limit, and what counts against it. With 0 bytes there is none.
struct LimitReading {
  std::uint64_t bytes = 0, used = 0;
  std::uint32_t kind = 0, id = 0;
};
inline constexpr std::size_t most_limit_readings = 7;

/// Ends in a zero. Empty if the path did not fit.
using Path = std::array<char, 384>;
void set_path(Path& into, std::string_view path);
std::string_view path_in(const Path& path);

/// The last sign of life. It is written twice, one copy after the other, so a kill can tear only one.
struct Heartbeat {
  std::int64_t alive_ns = 0;
  std::uint64_t resident = 0, anonymous = 0, most_resident = 0;
  std::uint64_t memory_kills = 0;  // by the kernel, in the process's cgroup so far
  std::array<LimitReading, most_limit_readings> limits{};
  Path cgroup{}, journal{};  // the journal's only if it is in a node-local file
  std::uint64_t hash = 0;    // of the bytes before it
};
static_assert(sizeof(Heartbeat) == 984);

inline constexpr std::array<std::uint64_t, 2> heartbeat_offsets{sizeof(Header), sizeof(Header) + sizeof(Heartbeat)};
inline constexpr std::uint64_t first_state_offset = sizeof(Header) + 2 * sizeof(Heartbeat);

std::uint64_t hash(const Heartbeat& heartbeat);
std::uint64_t hash(std::string_view bytes);
std::uint64_t hash(const Header& header);

/// The hash of bytes that come in parts.
class RunningHash {
 public:
  RunningHash();
  void add(std::string_view bytes);
  [[nodiscard]] std::uint64_t value() const;

 private:
  alignas(64) std::array<std::byte, 640> state_{};
};

}  // namespace layermem::profile
