#include "recorder/process.hpp"

#include "profile/live_file.hpp"
#include "recorder/registry.hpp"
#include "support/own_io.hpp"
#include "support/proc.hpp"
#include "support/target.hpp"
#include "support/variables.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <gnu/libc-version.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <array>

namespace layermem::recorder {
namespace {

/// Empty if it cannot be read.
std::string contents_of(const std::string& path) {
  std::string contents;
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file < 0) return contents;
  std::array<char, 1024> buffer{};
  for (ssize_t count = 0; (count = read(file, buffer.data(), buffer.size())) > 0;) {
    contents.append(buffer.data(), counted_in(own_bytes_read, count));
  }
  close(file);
  return contents;
}

bool parent_has_too(const std::string& variable) {
  const std::string entry = '\0' + variable + "=" + environment(variable.c_str()) + '\0';
  return ('\0' + contents_of("/proc/" + std::to_string(getppid()) + "/environ")).find(entry) != std::string::npos;
}

}  // namespace

std::vector<std::string> command() {
  constexpr std::size_t most_words = 256;
  std::vector<std::string> words = absl::StrSplit(contents_of("/proc/self/cmdline"), '\0');
  if (words.back().empty()) words.pop_back();
  if (words.size() > most_words) {
    words.resize(most_words);
    words.emplace_back("...");
  }
  for (std::string& word : words) word = bounded(word.c_str());
  return words;
}

RankFigures about_process() {
  RankFigures about;
  about.program = program_name();
  about.host = profile::host_name();
  about.target = std::string(absl::StripAsciiWhitespace(environment("LAYERMEM_TARGET")));
  about.tags = tags_variable();
  about.has_sites = sites_variable();
  about.clock_offset_ns = now_ns() - monotonic_ns();
  utsname system{};
  uname(&system);
  const std::string cpu = cpu_model(KernelFile("/proc/cpuinfo").text());
  about.hardware = {{"cpu", cpu.empty() ? system.machine : cpu}};
  about.versions = {{"layermem", LAYERMEM_VERSION}, {"linux", system.release}, {"glibc", gnu_get_libc_version()}};
  return about;
}

profile::Origin inherited_origin(const std::optional<Launcher>& launcher) {
  if (launcher && !parent_has_too(launcher->rank_variable)) return profile::Origin::launched;
  const std::string runner = environment("LAYERMEM_RUN_PID");
  const bool first = runner.empty() ? !parent_has_too("LAYERMEM_RECORD") : runner == std::to_string(getpid());
  return first ? profile::Origin::program : profile::Origin::helper;
}

profile::Identity identity_of_process(profile::Origin origin, const std::optional<Launcher>& launcher) {
  profile::Identity identity{.origin = origin, .pid = static_cast<std::uint32_t>(getpid()), .started_ns = now_ns()};
  if (origin == profile::Origin::participant) identity.ancestors = ancestors();
  if (launcher) {
    identity.rank = launcher->rank;
    identity.world_size = launcher->world_size;
    identity.lacks_size = launcher->has_size ? 0 : 1;
    identity.restarts = static_cast<std::uint8_t>(launcher->restarts);
    identity.job = profile::hash(launcher->job);
  }
  return identity;
}

std::array<std::uint32_t, 8> ancestors() {
  std::array<std::uint32_t, 8> pids{static_cast<std::uint32_t>(getppid())};
  for (std::size_t i = 1; i < pids.size() && pids[i - 1] > 1; ++i) {
    // "pid (name) state parent ...", where the name may hold anything.
    const std::string stat = contents_of("/proc/" + std::to_string(pids[i - 1]) + "/stat");
    const std::vector<std::string> words = absl::StrSplit(stat.substr(stat.rfind(')') + 1), ' ');
    if (words.size() < 3 || !absl::SimpleAtoi(words[2], &pids[i])) break;
  }
  return pids;
}

}  // namespace layermem::recorder
