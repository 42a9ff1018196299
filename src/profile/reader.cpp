#include "profile/reader.hpp"

#include "profile/check.hpp"
#include "profile/file.hpp"
#include "profile/sections.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"
#include "support/variables.hpp"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/file.h>

#include <bit>

namespace layermem::profile {
namespace {

using journal::Event;

/// A running process may write while it is read; then reading starts again. After half of these it leaves the tail out.
constexpr int most_tries = 100;
/// Each thread that was killed between claiming a slot and committing it leaves one.
constexpr int most_gaps = 128;

File open_profile(const std::filesystem::path& path) {
  return {open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path};
}

std::string damaged(const std::filesystem::path& path, const std::string& what) {
  return path.string() + ": the profile is damaged: " + what;
}

Header checked_header(const File& file, const std::filesystem::path& path) {
  for (int tries = 0; tries < most_tries; ++tries) {
    Header header{.magic = {}};
    const std::size_t bytes = file.read(&header, sizeof header, 0);
    if (header.magic != magic) throw Error(path.string() + ": not a layermem profile");
    if (header.version > format_version) {
      throw Error(absl::StrFormat("%s: written by format %d, this is %d; upgrade layermem", path.string(),
                                  header.version, format_version));
    }
    if (bytes < sizeof header) throw Error(damaged(path, "it is cut short"));
    if (header.header_hash != hash(header)) continue;
    const Identity& identity = header.identity;
    if (identity.rank < 0 || identity.rank >= identity.world_size || identity.world_size > most_ranks ||
        header.journal_events > most_journal_events || std::popcount(header.journal_events) > 1 ||
        header.journal_position > INT64_MAX) {
      throw Error(damaged(path, "its header has a rank or a size beyond layermem's limits"));
    }
    return header;
  }
  throw Error(damaged(path, "its header does not match its checksum"));
}

/// No more than the file has, whatever the header says.
std::string read_bytes(const File& file, std::uint64_t offset, std::uint64_t count) {
  const std::uint64_t size = file.size();
  std::string bytes(offset < size ? std::min(count, size - offset) : 0, '\0');
  bytes.resize(file.read(bytes.data(), bytes.size(), offset));
  return bytes;
}

std::optional<Heartbeat> read_heartbeat(const File& file, const Header& header) {
  if (header.state_offset < first_state_offset) return std::nullopt;
  for (const std::uint64_t offset : heartbeat_offsets) {
    if (Heartbeat heartbeat; file.read(&heartbeat, sizeof heartbeat, offset) != 0 && heartbeat.hash == hash(heartbeat))
      return heartbeat;
  }
  return std::nullopt;
}

struct Tail {
  std::vector<Event> events;
  std::string damage;
};

/// The committed events after the saved state, in order, as far as they are sound.
Tail read_tail(const File& file, const Header& header, bool running) {
  const std::uint64_t capacity = header.journal_events, begin = header.journal_position;
  std::vector<Event> ring(std::min(capacity, (std::max(file.size(), journal_offset) - journal_offset) / sizeof(Event)));
  const auto read_ring = [&] { file.read(ring.data(), ring.size() * sizeof(Event), journal_offset); };
  const auto is_there = [&](std::uint64_t at) { return (at & (capacity - 1)) < ring.size(); };
  const journal::Events events{ring.data(), begin, begin + capacity, capacity - 1};
  const auto is_committed = [&](std::uint64_t at) {
    return (events[at].stamp.check & journal::lap_bits) == journal::lap_of(at, capacity);
  };

  read_ring();
  std::uint64_t end = events.end;
  if (running) {
    // A copy can take an event's fields before they are written, and its stamp after. So find how far events were
    // committed, and copy again.
    for (end = begin; end < events.end && is_there(end) && is_committed(end);) ++end;
    read_ring();
  }
  Tail tail;
  std::size_t gaps = 0;
  for (std::uint64_t at = begin; at < end && tail.damage.empty(); ++at) {
    if (!is_there(at)) {
      tail.damage = "it is cut short";
    } else if (!is_committed(at)) {
      ++gaps;
    } else if (std::exchange(gaps, 0) > most_gaps ||
               (header.version > 1 && std::bit_cast<std::uint64_t>(events[at].stamp) !=
                                          journal::committed_stamp(events[at], journal::lap_of(at, capacity)))) {
      tail.damage = "an event of its journal does not match its checksum";
    } else {
      tail.events.push_back(events[at]);
    }
  }
  return tail;
}

void replay(Profile& profile, const Tail& tail) {
  if (!profile.state.progress) return;
  ledger::Ledger ledger(std::move(profile.state));
  ledger.settle({tail.events.data(), 0, tail.events.size()}, ledger::Ledger::Cut::end);
  profile.state = ledger.state();
  check(profile.state);
}

/// For a saved state that does not match its hash: its sound sections, or else those of an earlier one.
void salvage(Profile& profile, const File& file, const std::filesystem::path& path, const std::string& bytes) {
  const Header& header = profile.header;
  const std::string what =
      damaged(path, bytes.size() < header.state_bytes ? "it is cut short" : "a part does not match its checksum");
  std::string sound(sound_sections(bytes));
  const bool is_earlier = sound.empty() && header.state_offset > end_of_journal(header);
  if (is_earlier) {
    // Those before it follow each other, the oldest first.
    const std::string earlier = read_bytes(file, end_of_journal(header), header.state_offset - end_of_journal(header));
    std::string_view rest = earlier;
    for (std::string_view next = sound_sections(rest); !next.empty(); next = sound_sections(rest)) {
      sound = next;
      rest.remove_prefix(next.size());
    }
  }
  if (sound.empty()) throw Error(what);
  try {
    profile.state = decode_sections(sound);
    if (!profile.state.turns.empty()) replay(profile, {});  // they come after all the blocks
  } catch (const Error&) {
    throw Error(what);
  }
  const RankFigures& figures = profile.state.figures;
  profile.damage = what + (figures.state == State::running ? "; it is sound for " + counted(figures.steps, "step")
                                                           : "; its figures are sound");
}

}  // namespace

Header read_header(const std::filesystem::path& path) { return checked_header(open_profile(path), path); }

std::optional<Header> read_settled(const std::filesystem::path& path, std::string& bytes) {
  const File file = open_profile(path);
  const Header header = checked_header(file, path);
  if (!is_settled(header) || header.state_bytes > file.size()) return std::nullopt;
  bytes.resize(header.state_bytes);
  bytes.resize(file.read(bytes.data(), bytes.size(), header.state_offset));
  return hash(bytes) == header.state_hash ? std::optional(header) : std::nullopt;
}

Profile read_file(const std::filesystem::path& path, bool has_ended) {
  const File file = open_profile(path);
  for (int tries = 0; tries < most_tries; ++tries) {
    Profile profile;
    profile.is_running = !has_ended && flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    const Header& header = profile.header = checked_header(file, path);
    profile.heartbeat = read_heartbeat(file, header);
    const std::string bytes = read_bytes(file, header.state_offset, header.state_bytes);
    const bool is_whole = hash(bytes) == header.state_hash, without_tail = tries >= most_tries / 2;
    const Tail tail = without_tail ? Tail{} : read_tail(file, header, profile.is_running);
    if (!(is_whole && without_tail) && checked_header(file, path).header_hash != header.header_hash) continue;

    if (!is_whole) {
      salvage(profile, file, path, bytes);
      return profile;
    }
    try {
      profile.state = decode_sections(bytes);
      replay(profile, tail);
    } catch (const Error& error) {
      throw Error(damaged(path, std::string("it has ") + error.what()));
    }
    if (!tail.damage.empty() && !profile.is_running) {
      profile.damage =
          damaged(path, tail.damage + "; it is sound into step " + std::to_string(profile.state.figures.steps + 1));
    }
    return profile;
  }
  throw Error(path.string() + ": its process rewrites it faster than it can be read; try again");
}

}  // namespace layermem::profile
