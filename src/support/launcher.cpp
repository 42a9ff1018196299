#include "support/launcher.hpp"

#include <layermem/report.hpp>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <pwd.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>

namespace layermem {
namespace {

using Names = std::initializer_list<const char*>;

/// A batch job's id is the same on every node, and a step's or an application's within one launch.
constexpr Names job_ids{"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID"};
constexpr Names launch_ids{"SLURM_STEP_ID", "PALS_APID", "PMIX_NAMESPACE", "PMI_JOBID", "I_MPI_HYDRA_UUID"};

std::optional<int> number_in(const char* name) {
  int number = 0;
  return absl::SimpleAtoi(environment(name), &number) ? std::optional(number) : std::nullopt;
}

std::string values_of(Names names, std::string_view except = {}) {
  std::string values;
  for (const char* name : names) {
    if (const std::string value = environment(name); !value.empty() && name != except) values += "-" + value;
  }
  return values;
}

std::string every_id() { return values_of(job_ids) + values_of(launch_ids); }

/// Not the count of restarts, which each node's agent keeps for itself.
std::string torchrun_ids() {
  const std::string own = values_of({"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"});
  const std::string address = environment("MASTER_ADDR");
  const std::optional<int> local_size = number_in("LOCAL_WORLD_SIZE");
  if (address.empty() || address == "localhost" || address == "::1" || address.starts_with("127.") ||
      local_size == number_in("WORLD_SIZE")) {
    return own + every_id();
  }
  // Across nodes the address tells jobs apart, and each agent may have a launch of its own, or come through ssh.
  return own + (local_size ? values_of({"SLURM_JOB_ID", "FLUX_JOB_ID"}) : values_of(job_ids));
}

/// Ranks on mpirun's own node are in no step, and those that it reaches through ssh see nothing of PBS or LSF.
std::string open_mpi_ids() { return values_of({"PMIX_NAMESPACE", "SLURM_JOB_ID", "FLUX_JOB_ID"}); }

/// Under Hydra, Open MPI starts each process as a job of its own, and sets a PMIX_NAMESPACE for it.
std::string pmi_ids() {
  return values_of(job_ids) + values_of(launch_ids, environment("OMPI_MCA_ess") == "singleton" ? "PMIX_NAMESPACE" : "");
}

struct Variables {
  const char* name;
  const char* rank;
  const char* world_size;  // null if the launcher gives none
  std::string (*ids)() = every_id;
};

// Innermost first: nested launchers leave several sets. Slurm and Flux imitate the last two, and give a size.
constexpr std::array launchers{
    Variables{"torchrun", "RANK", "WORLD_SIZE", torchrun_ids},
    Variables{"mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", open_mpi_ids},
    Variables{"pmi", "PMI_RANK", "PMI_SIZE", pmi_ids},
    Variables{"flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"},
    Variables{"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"},
    Variables{"pals", "PALS_RANKID", nullptr},
    Variables{"pmix", "PMIX_RANK", nullptr},
};

/// A name that had to be cut or changed ends in a hash, so that different ones stay different.
std::string as_file_name(const std::string& text) {
  std::string name = text.substr(0, 160);
  std::ranges::replace_if(name, [](char c) { return !absl::ascii_isalnum(c) && c != '.' && c != '-'; }, '_');
  return name == text ? name : absl::StrFormat("%s-%08x", name, std::hash<std::string>()(text) & UINT32_MAX);
}

}  // namespace

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::optional<bool> environment_switch(const char* name) {
  const std::string typed = environment(name);
  const std::string value = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
  if (value.empty()) return std::nullopt;
  if (value == "on" || value == "off") return value == "on";
  if (bool on = false; absl::SimpleAtob(value, &on)) return on;
  throw Error(absl::StrFormat("%s: '%s' is neither 1 nor 0", name, typed));
}

std::optional<Launcher> find_launcher() {
  for (const Variables& variables : launchers) {
    const std::optional<int> rank = number_in(variables.rank);
    if (!rank || *rank < 0 || *rank >= most_ranks) continue;
    const bool has_size = variables.world_size != nullptr;
    const int world_size = has_size ? number_in(variables.world_size).value_or(0) : *rank + 1;
    if (*rank < world_size && world_size <= most_ranks) {
      return Launcher{*rank,          world_size,
                      variables.rank, as_file_name(variables.name + variables.ids()),
                      has_size,       number_in("TORCHELASTIC_RESTART_COUNT").value_or(0)};
    }
  }
  return std::nullopt;
}

std::string run_id(const std::optional<Launcher>& launcher) {
  if (std::string id = environment("LAYERMEM_RUN_ID"); !id.empty()) {
    if (id.find('/') != std::string::npos || id == "." || id == "..") {
      throw Error("LAYERMEM_RUN_ID: '" + id + "' must be a plain name, without slashes");
    }
    return id;
  }
  if (launcher) return launcher->job;
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  gmtime_r(&now, &utc);
  return as_file_name(absl::StrFormat("%04d%02d%02d-%02d%02d%02d-%d%s", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday,
                                      utc.tm_hour, utc.tm_min, utc.tm_sec, getpid(), values_of(job_ids)));
}

std::string program_name() {
  if (std::string_view(program_invocation_short_name).starts_with("python")) {
    std::ifstream words("/proc/self/cmdline");
    for (std::string word; std::getline(words, word, '\0') && word != "-c" && word != "-m";) {
      if (word.ends_with(".py")) return std::filesystem::path(word).filename();
    }
  }
  return program_invocation_short_name;
}

std::string expand_home(const std::string& path) {
  if (!path.starts_with('~')) return path;
  const std::size_t slash = std::min(path.find('/'), path.size());
  std::string home = slash == 1 ? environment("HOME") : "";
  if (home.empty()) {
    std::array<char, 4096> buffer{};
    passwd entry{}, *found = nullptr;
    slash == 1 ? getpwuid_r(getuid(), &entry, buffer.data(), buffer.size(), &found)
               : getpwnam_r(path.substr(1, slash - 1).c_str(), &entry, buffer.data(), buffer.size(), &found);
    if (found == nullptr) return path;
    home = entry.pw_dir;
  }
  return home + path.substr(slash);
}

std::string output_directory(const std::string& directory) {
  std::string path = expand_home(directory.empty() ? environment("LAYERMEM_OUTPUT") : directory);
  if (path.empty()) path = "layermem-out";
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(path, error);
  return error ? path : absolute.string();
}

void make_directory(const std::string& path, const std::string& purpose) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK | X_OK) != 0) error.assign(errno, std::generic_category());
  if (error)
    throw Error(path + ": cannot write there: " + error.message() + "; choose another " + purpose + " directory");
}

}  // namespace layermem
