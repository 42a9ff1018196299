#include "profile/reader.hpp"

#include "profile/file.hpp"
#include "support/launcher.hpp"
#include "support/variables.hpp"

#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/file.h>

#include <bit>

namespace layermem::profile {
namespace {

using journal::Event;

/// A running process may write while it is read; then reading starts again.
constexpr int most_tries = 100;

File open_profile(const std::filesystem::path& path) {
  return {open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path};
}

[[noreturn]] void damaged(const std::filesystem::path& path, const std::string& what) {
  throw Error(path.string() + ": the profile is damaged: " + what);
}

Header read_header(const File& file, const std::filesystem::path& path) {
  for (int tries = 0; tries < most_tries; ++tries) {
    Header header{.magic = {}};
    const std::size_t bytes = file.read(&header, sizeof header, 0);
    if (header.magic != magic) throw Error(path.string() + ": not a layermem profile");
    if (bytes < sizeof header) damaged(path, "it is cut short");
    if (header.version > format_version) {
      throw Error(absl::StrFormat("%s: written by format %d, this is %d; upgrade layermem", path.string(),
                                  header.version, format_version));
    }
    const Identity& identity = header.identity;
    if (header.header_hash == hash(header) && 0 <= identity.rank && identity.rank < identity.world_size &&
        identity.world_size <= most_ranks && header.journal_events <= most_journal_events &&
        std::popcount(header.journal_events) <= 1) {
      return header;
    }
  }
  damaged(path, "its header does not match its checksum");
}

/// The committed events after the checkpoint, in order.
std::vector<Event> read_tail(const File& file, const Header& header, bool running) {
  const std::uint64_t capacity = header.journal_events;
  std::vector<Event> ring(capacity);
  const auto read_ring = [&] { file.read(ring.data(), capacity * sizeof(Event), journal_offset); };
  const journal::Events events{ring.data(), header.journal_position, header.journal_position + capacity, capacity - 1};
  const auto is_committed = [&](std::uint64_t at) { return events[at].stamp.lap == journal::lap_of(at, capacity); };

  read_ring();
  std::uint64_t end = events.end;
  if (running) {
    // A copy can take an event's fields before they are written, and its stamp after. So find how far events were
    // committed, and copy again.
    for (end = events.begin; end < events.end && is_committed(end);) ++end;
    read_ring();
  }
  std::vector<Event> tail;
  for (std::uint64_t at = events.begin; at < end; ++at) {
    if (is_committed(at)) tail.push_back(events[at]);
  }
  return tail;
}

ledger::Checkpoint replay(const std::string& bytes, const std::vector<Event>& tail) {
  auto checkpoint = wire::decode<ledger::Checkpoint>(bytes);
  if (!checkpoint.progress) return checkpoint;
  ledger::Ledger ledger(std::move(checkpoint));
  ledger.settle({tail.data(), 0, tail.size()}, ledger::Ledger::Cut::end);
  return ledger.checkpoint();
}

void complete(RankFigures& figures, const Header& header, bool running) {
  figures.rank = header.identity.rank;
  figures.world_size = header.identity.world_size;
  if (figures.state == State::finished) return;
  figures.state = running ? State::running : State::died;
  if (header.stopped_early != 0) {
    figures.notices.emplace_back("recording stopped early because of a failure; the job may have gone on");
  } else if (header.journal_events == 0) {
    figures.notices.emplace_back(
        "the latest events are missing, because a network file system cannot hold the journal");
  }
}

}  // namespace

Identity read_identity(const std::filesystem::path& path) { return read_header(open_profile(path), path).identity; }

ledger::Checkpoint read_profile(const std::filesystem::path& path) {
  const File file = open_profile(path);
  for (int tries = 0; tries < most_tries; ++tries) {
    const bool running = flock(file.descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    const Header header = read_header(file, path);
    const std::uint64_t size = file.size();
    if (header.checkpoint_offset > size || header.checkpoint_bytes > size - header.checkpoint_offset ||
        header.journal_events * sizeof(Event) > size) {
      damaged(path, "it is cut short");
    }
    std::string bytes(header.checkpoint_bytes, '\0');
    file.read(bytes.data(), bytes.size(), header.checkpoint_offset);
    const std::vector<Event> tail = read_tail(file, header, running);
    if (read_header(file, path).header_hash != header.header_hash) continue;

    if (hash(bytes) != header.checkpoint_hash) damaged(path, "its figures do not match their checksum");
    try {
      ledger::Checkpoint checkpoint = replay(bytes, tail);
      complete(checkpoint.figures, header, running);
      return checkpoint;
    } catch (const Error& error) {
      damaged(path, std::string("it has ") + error.what());
    }
  }
  throw Error(path.string() + ": its process rewrites it faster than it can be read; try again");
}

}  // namespace layermem::profile
