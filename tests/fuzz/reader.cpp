// A libFuzzer target for everything between the bytes of a profile or a snapshot and a report.
#include "analysis/load.hpp"
#include "import/files.hpp"
#include "plan/growth.hpp"
#include "plan/model.hpp"
#include "profile/format.hpp"
#include "render/formats.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

namespace {

using namespace layermem;

/// Makes the checksums right, which no mutation would, so that what lies behind them is reached.
void mend(std::string& bytes) {
  profile::Header header;
  if (bytes.size() < sizeof header) return;
  std::memcpy(&header, bytes.data(), sizeof header);
  journal::Event event;
  for (std::uint64_t slot = 0, at = profile::journal_offset;
       slot < header.journal_events && at + sizeof event <= bytes.size(); ++slot, at += sizeof event) {
    std::memcpy(&event, &bytes[at], sizeof event);
    event.stamp = std::bit_cast<journal::Stamp>(journal::committed_stamp(event, event.stamp.check & journal::lap_bits));
    std::memcpy(&bytes[at], &event, sizeof event);
  }
  if (profile::Heartbeat heartbeat;
      bytes.size() >= profile::first_state_offset && header.state_offset >= profile::first_state_offset) {
    std::memcpy(&heartbeat, &bytes[sizeof header], sizeof heartbeat);
    heartbeat.journal = {};  // no other file is opened
    heartbeat.hash = hash(heartbeat);
    std::memcpy(&bytes[sizeof header], &heartbeat, sizeof heartbeat);
  }
  if (header.state_offset <= bytes.size()) {
    header.state_hash = profile::hash(std::string_view(bytes).substr(header.state_offset, header.state_bytes));
  }
  header.header_hash = hash(header);
  std::memcpy(bytes.data(), &header, sizeof header);
}

void read_and_render(const std::string& bytes) try {
  static const int file = memfd_create("profile", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, bytes.data(), bytes.size(), 0) != std::ssize(bytes)) std::abort();
  const auto depth = static_cast<int>(profile::hash(bytes) % 2);
  const std::string path = "/proc/self/fd/" + std::to_string(file);
  const analysis::Merged merged = analysis::load(path, {.depth = depth});
  for (const char* format : {"text", "json", "csv", "markdown", "html", "trace", "notebook", "lbann", "death"})
    render::render(merged, format);

  // As the two runs of a plan.
  using namespace planning;
  const Run run{"run", importing::find_run(path)}, other{"other"};
  const Rank one = read_rank(run, run.files.by_rank.begin()->first), two{&other, one.figures, one.steps};
  const Growth growth({1, 2});
  planning::Replay replay{.keeps_subject = true, .keeps_steps = true};
  const auto subject = forecast(model_of(std::array{&one, &two}, growth, ""), growth.features(4), {}, replay).subject;
  const std::span subjects(subject.get(), 1);
  listed_changes(subjects, choose_changes(subjects, {}, planning::kinds_named({})));
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): a refusal is right; any other exception is a fault
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::string bytes(reinterpret_cast<const char*>(data), size);
  read_and_render(bytes);
  if (!bytes.starts_with(profile::magic.front())) return 0;
  mend(bytes);
  read_and_render(bytes);
  return 0;
}
