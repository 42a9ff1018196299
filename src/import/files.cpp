#include "import/files.hpp"

#include "import/ranks.hpp"
#include "model/statistics.hpp"
#include "profile/outcome.hpp"
#include "support/launcher.hpp"
#include "support/sizes.hpp"

#include <layermem/report.hpp>

#include <absl/strings/ascii.h>

#include <algorithm>
#include <fstream>
#include <functional>

namespace layermem::importing {
namespace {

namespace fs = std::filesystem;

bool is_named_like_snapshot(const fs::path& file) {
  fs::path name = absl::AsciiStrToLower(file.filename().string());
  if (name.extension() == ".gz") name = name.stem();
  return !name.string().starts_with('.') && (name.extension() == ".pickle" || name.extension() == ".pkl");
}

std::vector<fs::path> snapshots_in(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error, ignored;
  for (fs::directory_iterator it(folder, error); !error && it != fs::directory_iterator(); it.increment(error)) {
    if (is_named_like_snapshot(it->path()) && it->is_regular_file(ignored)) files.push_back(it->path());
  }
  std::ranges::sort(files);
  return files;
}

/// What this snapshot lacks, beyond what all do. Its devices have been rewound.
std::vector<std::string> gaps_in(const Snapshot& snapshot) {
  bool has_trace = false, has_failure = false;
  Bytes unknown = 0;
  for (const auto& [index, device] : snapshot.devices) {
    has_trace |= !device.trace.empty();
    has_failure |= std::ranges::count(device.trace, Entry::failure, &Entry::action) != 0;
    for (const Entry& block : device.blocks) unknown += block.stack == 0 ? block.bytes : 0;
  }
  std::vector<std::string> gaps;
  if (has_trace && unknown != 0) {
    gaps.push_back(format_size(unknown) +
                   " is older than the trace, and has no frames; an earlier peak would not show. Call "
                   "_record_memory_history before you make the model, with enough max_entries");
  }
  if (!std::ranges::any_of(snapshot.stacks.all(), &Stack::has_python))
    gaps.emplace_back("the snapshot has no Python frames, so it shows no lines or call sites");
  if (snapshot.stacks.has_too_many())
    gaps.emplace_back("there are more than 4,096 call sites or 100,000 sites; further ones are not told apart");
  if (has_failure)
    gaps.emplace_back("the device's size is taken as what PyTorch had reserved at the failure, plus what was free");
  return gaps;
}

/// The ledger counts none, since a trace has none.
void forget_retries(RankFigures& rank) {
  for (std::size_t place = 0; place < rank.metrics.size(); ++place) {
    if (memory_metric(rank.metrics[place]) != MemoryMetric::retries) continue;
    rank.metrics[place].unavailable = "a snapshot does not have them";
    for (WindowFigures& window : rank.windows) {
      for (Windows* some : {&window.all, &window.latest}) {
        if (place < some->statistics.size()) some->statistics[place] = {};
      }
      for (WindowValues& some : window.series) {
        if (place < some.values.size()) some.values[place] = std::numeric_limits<double>::quiet_NaN();
      }
    }
  }
}

profile::Profile profile_of_snapshot(const fs::path& file, int rank, Steps steps) try {
  Snapshot snapshot = read_snapshot(file);
  for (auto& [index, device] : snapshot.devices) rewind(device, index);
  RankFigures about{.rank = rank, .world_size = rank + 1, .program = snapshot.stacks.program()};
  if (about.program.empty()) about.program = file.filename();
  about.adapter_notices = gaps_in(snapshot);
  about.has_sites = true;

  profile::Profile profile{.state = replay(snapshot, std::move(about), steps)};
  profile::decide(profile.state.figures);
  std::erase_if(profile.state.figures.spaces, std::not_fn(is_of_snapshot));  // the host
  forget_retries(profile.state.figures);
  if (std::ranges::all_of(snapshot.devices, [](const auto& each) { return each.second.trace.empty(); }))
    profile.damage = file.string() + ": the snapshot has no trace, so its peak is only what was live at the dump.";
  return profile;
} catch (const Error& error) {
  throw Error(file.string() + ": " + error.what());
} catch (const std::bad_alloc&) {
  throw Error(file.string() + ": there is not enough memory to read it");
}

}  // namespace

bool is_snapshot(const fs::path& file) {
  std::error_code error;
  if (file.extension() == profile::extension || !fs::is_regular_file(file, error)) return false;
  std::string start(2, '\0');
  std::ifstream(file, std::ios::binary).read(start.data(), std::ssize(start));
  return start[0] == '\x80' || start == "\x1f\x8b" || (start != "LA" && is_named_like_snapshot(file));
}

profile::RunFiles find_run(const fs::path& typed) {
  const fs::path path = expand_home(typed);
  const std::vector<fs::path> files = is_snapshot(path) ? std::vector{path} : snapshots_in(path);
  return files.empty() || profile::has_profile(path) ? profile::find_run(typed) : ranks_of(files);
}

profile::Profile read_rank(const fs::path& file, int rank, Steps steps) {
  if (is_snapshot(file)) return profile_of_snapshot(file, rank, steps);
  profile::Profile profile = profile::read_profile(file);
  profile::decide(profile);
  return profile;
}

}  // namespace layermem::importing
