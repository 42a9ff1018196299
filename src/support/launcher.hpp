// What the environment says about this process's place in a job.
#pragma once

#include <optional>
#include <string>

namespace layermem {

/// Empty if the variable is not set.
std::string environment(const char* name);

/// Reads a variable that is on or off. Throws Error if it is neither.
std::optional<bool> environment_switch(const char* name);

inline constexpr int most_ranks = 1 << 24;

struct Launcher {
  int rank = 0, world_size = 0;
  std::string rank_variable;
  std::string job;       // the same on all ranks, and usable as a file name
  bool has_size = true;  // if not, `world_size` is the least that has this rank
  int restarts = 0;
};

/// The innermost launcher that gave this process a rank.
std::optional<Launcher> find_launcher();

/// The executable's name; for Python, the script's.
std::string program_name();

/// The name of a run's subdirectory: LAYERMEM_RUN_ID, else the launcher's job, else the time and the process id.
/// Throws Error if LAYERMEM_RUN_ID is no plain file name.
std::string run_id(const std::optional<Launcher>& launcher);

/// Replaces a leading `~` or `~user`, which a shell leaves alone after `--output=` and in quotes.
std::string expand_home(const std::string& path);

/// `directory`, else LAYERMEM_OUTPUT, else ./layermem-out; absolute, because the program may change directory.
std::string output_directory(const std::string& directory);

/// Creates it with its parents. Throws Error if that fails or if it is not writable.
void make_directory(const std::string& path, const std::string& purpose = "output");

}  // namespace layermem
