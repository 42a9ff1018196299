#include "cli/child.hpp"
#include "cli/commands.hpp"
#include "cli/witness.hpp"
#include "support/launcher.hpp"
#include "support/libraries.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"
#include "support/variables.hpp"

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

void preload_malloc_source() {
  const std::string library = library_path(LAYERMEM_MALLOC_LIBRARY);
  if (!fs::exists(library)) {
    throw Error(library + ": --malloc needs this library, and it is missing; reinstall layermem");
  }
  // The loader splits LD_PRELOAD at spaces, but not LD_LIBRARY_PATH.
  const bool has_space = library.find(' ') != std::string::npos;
  if (has_space) prepend("LD_LIBRARY_PATH", fs::path(library).parent_path());
  prepend("LD_PRELOAD", has_space ? LAYERMEM_MALLOC_LIBRARY : library);
  set("LAYERMEM_MALLOC", "1");
}

void export_options(const RunArguments& arguments) {
  const Bytes min_block = arguments.min_block ? parse_size(*arguments.min_block, "--min-block") : min_block_variable();
  set("LAYERMEM_MIN_BLOCK", std::to_string(min_block));
  if (arguments.cupti) set("LAYERMEM_CUPTI", *arguments.cupti ? "1" : "0");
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
  if (arguments.malloc || environment_switch("LAYERMEM_MALLOC").value_or(false)) preload_malloc_source();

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

/// Under a launcher every rank has its own `run`, so those that the launcher tore down say only one line. So does
/// a script that went on after its program died.
void explain_death(const fs::path& path, const Exit& exit, bool under_launcher) {
  ReportOptions options{.top = 8, .color = wants_color(STDERR_FILENO) && !under_launcher, .brief = true};
  options.pictures = false;
  const Report report = (Progress("Reading"), Report::load(path, options));
  const bool ran_out = std::ranges::count(report.ranks(), State::out_of_memory, &RankFigures::state) != 0;
  const std::string text = report.render("death");
  if (text.empty()) return;
  const bool was_asked_to_end =
      exit.signalled_ns != 0 || (WIFSIGNALED(exit.status) && WTERMSIG(exit.status) == SIGTERM);
  if (const std::vector<std::string> lines = report.warnings();
      !ran_out && (exit.status == 0 || (under_launcher && was_asked_to_end))) {
    if (!lines.empty()) warn(lines.front());
    return;
  }
  say("\n" + text + "\n");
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

  Witness witness(directory, !launcher);
  const Exit exit = run_child(arguments.command, [&](int descriptor) { witness.watch_until(descriptor); });
  run_detached([&] {
    const std::vector<fs::path> dead = (Progress("Settling"), witness.seal_profiles(exit));
    if (!dead.empty()) explain_death(launcher ? dead.front() : directory, exit, launcher.has_value());
  });
  // If the directory has been deleted, the program has said so.
  if (std::error_code error; (!launcher || launcher->rank == 0) && fs::exists(directory, error)) {
    if (fs::is_empty(directory, error)) {
      if (!launcher) fs::remove(directory, error);
      warn(
          "nothing was recorded. Unless a line above says why, the program must be linked to layermem, be dynamically "
          "linked and run with --malloc, use a GPU, or import torch and be run by the command that pip installs");
    } else {
      warn("to see the profile: layermem report " + shown(directory));
    }
  }
  return end_like(exit.status);
}

}  // namespace layermem::cli
