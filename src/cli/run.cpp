#include "analysis/load.hpp"
#include "cli/commands.hpp"
#include "cli/exec.hpp"
#include "cli/exit_watcher.hpp"
#include "profile/watcher_lock.hpp"
#include "support/launcher.hpp"
#include "support/libraries.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"
#include "support/variables.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>

namespace layermem::cli {
namespace {

namespace fs = std::filesystem;

void set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

void prepend(const char* name, const std::string& value) {
  const std::string rest = environment(name);
  set(name, rest.empty() ? value : value + ":" + rest);
}

void preload(const char* name, const std::string& option) {
  const std::string library = library_path(name);
  if (!fs::exists(library)) {
    throw Error(library + ": " + option + " needs this library, and it is missing; reinstall layermem");
  }
  if (library.find(':') != std::string::npos) {
    throw Error(library + ": " + option + " cannot preload a path with a colon; install layermem elsewhere");
  }
  // The loader splits LD_PRELOAD at spaces, but not LD_LIBRARY_PATH.
  const bool has_space = library.find(' ') != std::string::npos;
  if (has_space) prepend("LD_LIBRARY_PATH", fs::path(library).parent_path());
  prepend("LD_PRELOAD", has_space ? name : library);
}

bool wants_nvtx_source(const RunArguments& arguments) {
  const std::string typed = arguments.layers_from.value_or(environment("LAYERMEM_LAYERS_FROM"));
  const std::string source = absl::AsciiStrToLower(absl::StripAsciiWhitespace(typed));
  if (source.empty() && !arguments.layers_from) return false;
  if (source == "nvtx") return true;
  throw Error(std::string(arguments.layers_from ? "--layers-from" : "LAYERMEM_LAYERS_FROM") + ": '" + typed +
              "' is no source of layers; use nvtx");
}

void export_range_patterns(const RunArguments& arguments, bool has_nvtx_source) {
  for (std::size_t i = 0; i < range_options.size(); ++i) {
    if (arguments.range_patterns[i].empty()) continue;
    const std::string flag = range_options[i].flag, patterns = absl::StrJoin(arguments.range_patterns[i], ",");
    if (!has_nvtx_source) throw Error(flag + " needs --layers-from nvtx");
    if (patterns.find_first_not_of(", \t\r\n") == std::string::npos)
      throw Error(flag + ": name a pattern, or '!*' for no range");
    set(range_options[i].variable, patterns);
  }
}

void add_nvtx_source() {
  const fs::path library = library_path(nvtx_source_name);
  if (!fs::exists(library)) {
    throw Error(library.string() +
                ": --layers-from nvtx needs this library; build layermem with NVTX's headers in NVTX_INCLUDE_DIR");
  }
  preload(nvtx_source_name, "--layers-from nvtx");
  set("LAYERMEM_LAYERS_FROM", "nvtx");
  if (const std::string tool = environment(nvtx_tool_variable); !tool.empty() && !tool.ends_with(nvtx_source_name)) {
    return warn(std::string(nvtx_tool_variable) + " names " + tool +
                ", which keeps the ranges, so they are no layers; run without that tool, or unset the variable");
  }
  set(nvtx_tool_variable, library);
  if (environment_switch("LAYERMEM_NVTX").value_or(false))
    warn("--nvtx does nothing with --layers-from nvtx, because NVTX serves one tool at a time");
}

void export_options(const RunArguments& arguments) {
  const Bytes min_block = arguments.min_block ? parse_size(*arguments.min_block, "--min-block") : min_block_variable();
  set("LAYERMEM_MIN_BLOCK", std::to_string(min_block));
  if (arguments.cupti) set("LAYERMEM_CUPTI", *arguments.cupti ? "1" : "0");
  if (arguments.no_sites) set("LAYERMEM_SITES", "0");
  if (arguments.nvtx) set("LAYERMEM_NVTX", "1");
  if (arguments.energy) set("LAYERMEM_ENERGY", "1");
  const auto loggers = parse_loggers(absl::StrJoin(arguments.loggers, ","), "--log");
  if (!loggers.empty()) set("LAYERMEM_LOG", absl::StrJoin(loggers, ","));
  if (arguments.log_every == 0) throw Error("--log-every: a record needs at least 1 step");
  if (arguments.log_every) set("LAYERMEM_LOG_EVERY", std::to_string(*arguments.log_every));
  check_variables();

  std::map<std::string, std::string> tags = tags_variable();
  for (const std::string& text : arguments.tags) {
    auto [key, value] = parse_tag(text, "--tag");
    tags[key] = std::move(value);
  }
  if (!tags.empty()) set("LAYERMEM_TAG", format_tags(tags));
  if (!arguments.target.empty()) set("LAYERMEM_TARGET", arguments.target);
  const bool has_nvtx_source = wants_nvtx_source(arguments);
  export_range_patterns(arguments, has_nvtx_source);
  if (has_nvtx_source) add_nvtx_source();
  if (arguments.malloc || environment_switch("LAYERMEM_MALLOC").value_or(has_nvtx_source)) {
    preload(LAYERMEM_MALLOC_LIBRARY, "--malloc");
    set("LAYERMEM_MALLOC", "1");
  }

  // The driver then loads the source before the program's first allocation. Nsight sets this too, and keeps it.
  const fs::path cuda = library_path(cuda_source_name);
  if (environment_switch("LAYERMEM_CUDA").value_or(true) && fs::exists(cuda))
    setenv("CUDA_INJECTION64_PATH", cuda.c_str(), 0);
}

/// Relative, if that is shorter.
std::string shown(const fs::path& path) {
  std::error_code error;
  const std::string relative = fs::relative(path, error);
  return error || relative.empty() || relative.starts_with("..") ? path.string() : relative;
}

/// A scheduler that ends a job signals each of its processes, and here all signals are blocked.
bool was_asked_to_end(std::optional<int> status) {
  sigset_t pending;
  sigpending(&pending);
  return !status || (WIFSIGNALED(*status) && WTERMSIG(*status) == SIGTERM) || sigismember(&pending, SIGTERM) == 1 ||
         sigismember(&pending, SIGINT) == 1;
}

/// Under a launcher every rank has its own watcher, so those that the launcher tore down say only one line. So does
/// a script that went on after its program died.
void explain_death(const fs::path& path, std::optional<int> status, bool under_launcher) {
  ReportOptions options{.top = 8, .color = wants_color(STDERR_FILENO) && !under_launcher, .brief = true};
  options.pictures = false;
  options.width = columns_of(STDERR_FILENO);
  const analysis::Merged merged = analysis::load(path, options);
  const bool ran_out = std::ranges::count(merged.ranks, State::out_of_memory, &RankFigures::state) != 0;
  const std::string text = render::render(merged, "death");
  if (text.empty()) return;
  if (const std::vector<std::string> lines = analysis::warnings_of(merged);
      !ran_out && (status == 0 || (under_launcher && was_asked_to_end(status)))) {
    if (!lines.empty()) warn(lines.front());
    return;
  }
  say("\n" + text + "\n");
}

/// Returns whether anything was recorded. If the directory has been deleted, the program has said so.
bool check_recorded(const fs::path& directory, bool may_remove) {
  std::error_code error;
  if (!fs::exists(directory, error)) return false;
  if (!fs::is_empty(directory, error)) return true;
  if (may_remove) fs::remove(directory, error);
  warn(
      "nothing was recorded. Unless a line above says why, the program must be linked to layermem, be dynamically "
      "linked and run with --malloc, use a GPU, or import torch and be run by the command that pip installs");
  return false;
}

}  // namespace

fs::path library_path(const char* name) { return beside(dlsym(RTLD_NEXT, "layermem_start"), name); }

int run(const RunArguments& arguments) {
  if (arguments.command.empty()) throw Error("run: name a command, as in layermem run --malloc -- ./train");
  export_options(arguments);
  const std::optional<Launcher> launcher = find_launcher();
  const std::string output = output_directory(arguments.output), id = run_id(launcher);
  const fs::path directory = fs::path(output) / id;
  make_directory(output);
  make_directory(directory);
  set("LAYERMEM_OUTPUT", output);
  set("LAYERMEM_RUN_ID", id);
  set("LAYERMEM_RECORD", "1");
  set("LAYERMEM_RUN_PID", std::to_string(getpid()));

  // A line of the watcher's comes after the job has ended, which on a terminal is after the shell's prompt.
  const bool speaks = !launcher || launcher->rank == 0, speaks_first = isatty(STDERR_FILENO) == 1;
  const std::string hint = "to see the profile: layermem report " + shown(directory);
  if (speaks && speaks_first) warn("recording; " + hint);
  set("LAYERMEM_RUN_HINT", speaks && !speaks_first ? hint : "");

  ExitWatcher watcher(directory, !launcher);
  std::vector<int> kept = watcher.job().descriptors();
  const int lock = kept.emplace_back(profile::lock_for_watcher(directory));
  exec_with_watcher(arguments.command, kept, [&] {
    const std::vector<fs::path> dead = watcher.watch();
    const bool has_profile = speaks && check_recorded(directory, !launcher);
    close(lock);
    if (!dead.empty()) explain_death(launcher ? dead.front() : directory, watcher.job().status, launcher.has_value());
    if (has_profile && !speaks_first && !watcher.job_finished_its_profile()) warn(hint);
  });
}

}  // namespace layermem::cli
