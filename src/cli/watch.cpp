// report --watch
#include "analysis/load.hpp"
#include "cli/commands.hpp"
#include "profile/run.hpp"
#include "support/text.hpp"

#include <absl/strings/str_split.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>

namespace layermem::cli {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

/// A job that has just been started may not have its directory yet, nor each of its ranks a file.
constexpr auto patience = 5s;

void wait_for_profile(const std::string& path) {
  bool said = false;
  for (const auto start = Clock::now();; std::this_thread::sleep_for(200ms)) {
    std::error_code error;
    const bool is_late = Clock::now() - start > patience;
    if (std::filesystem::is_directory(path, error) ? profile::has_profile(path)
                                                   : is_late || std::filesystem::exists(path, error)) {
      return;
    }
    if (is_late && !std::exchange(said, true)) warn(path + ": waiting for a profile");
  }
}

/// Draws over the last frame, with as many lines as fit.
std::string over_last_frame(const std::string& text, bool whole) {
  winsize size{};
  std::vector<std::string> lines = absl::StrSplit(text, '\n');
  lines.pop_back();
  if (!whole && ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row > 1 && lines.size() >= size.ws_row) {
    lines.resize(size.ws_row - 1);
  }
  std::string frame = "\x1b[H";
  for (const std::string& line : lines) frame += line + "\x1b[K\n";
  return frame + "\x1b[J";
}

}  // namespace

int watch(ReportArguments arguments) {
  arguments.options.now = true;
  const bool redraws = arguments.output.empty() && is_terminal(STDOUT_FILENO);
  wait_for_profile(arguments.path);
  std::string shown;
  for (const auto start = Clock::now();;) {
    const auto began = Clock::now();
    if (redraws) arguments.options.width = columns_of(STDOUT_FILENO);
    const analysis::Merged merged = analysis::load(arguments.path, arguments.options);
    const std::vector<RankFigures>& ranks = merged.ranks;
    const bool awaits_ranks = !arguments.options.rank && std::ssize(ranks) < ranks.front().world_size &&
                              began - start < patience && std::filesystem::is_directory(arguments.path);
    const bool is_last = !awaits_ranks && std::ranges::count(ranks, State::running, &RankFigures::state) == 0;
    const std::string text = render::render(merged, arguments.format);
    if (redraws) {
      write_report((shown.empty() ? "\x1b[2J" : "") + over_last_frame(text, is_last), "");
    } else if (text != shown) {
      write_report((shown.empty() || !arguments.output.empty() ? "" : "\n") + text, arguments.output);
    }
    if (is_last) return 0;
    shown = text;
    // A large job is read for a fifth of the time at most.
    std::this_thread::sleep_for(std::max<Clock::duration>(1s, 4 * (Clock::now() - began)));
  }
}

}  // namespace layermem::cli
