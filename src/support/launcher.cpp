#include "support/launcher.hpp"

#include <layermem/report.hpp>

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>

namespace layermem {
namespace {

struct Variables {
  const char* name;
  const char* rank;
  const char* world_size;
  std::array<const char*, 4> job;
};

// Innermost first: nested launchers leave several sets.
constexpr std::array launchers{
    Variables{"torchrun",
              "RANK",
              "WORLD_SIZE",
              {"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RESTART_COUNT"}},
    Variables{"mpi", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}},
    Variables{"pmi", "PMI_RANK", "PMI_SIZE", {"FLUX_JOB_ID", "SLURM_JOB_ID", "SLURM_STEP_ID"}},
    Variables{"flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE", {"FLUX_JOB_ID"}},
    Variables{"slurm", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

std::string job_of(const Variables& variables) {
  std::string job = variables.name;
  for (const char* name : variables.job) {
    const std::string value = name == nullptr ? "" : environment(name).substr(0, 48);
    if (!value.empty()) job += '-';
    for (const char c : value) job += absl::ascii_isalnum(c) || c == '.' ? c : '_';
  }
  return job;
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
    int rank = 0, world_size = 0;
    if (absl::SimpleAtoi(environment(variables.rank), &rank) &&
        absl::SimpleAtoi(environment(variables.world_size), &world_size) && 0 <= rank && rank < world_size &&
        world_size <= most_ranks) {
      return Launcher{rank, world_size, variables.rank, job_of(variables)};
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
  return absl::StrFormat("%04d%02d%02d-%02d%02d%02d-%d", utc.tm_year + 1900, utc.tm_mon + 1, utc.tm_mday, utc.tm_hour,
                         utc.tm_min, utc.tm_sec, getpid());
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

std::string output_directory(const std::string& directory) {
  std::string path = directory.empty() ? environment("LAYERMEM_OUTPUT") : directory;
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
