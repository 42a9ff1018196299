#include "analysis/load.hpp"
#include "cli/commands.hpp"
#include "render/formats.hpp"
#include "render/text/document.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace layermem::cli {
namespace {

std::string format_for(const std::filesystem::path& output) {
  const std::string extension = absl::AsciiStrToLower(output.extension().string());
  if (extension == ".trace" || (extension == ".json" && output.stem().extension() == ".trace")) return "trace";
  if (extension == ".json" || extension == ".csv") return extension.substr(1);
  if (extension == ".html" || extension == ".htm") return "html";
  return extension == ".md" ? "markdown" : "text";
}

}  // namespace

bool is_terminal(int descriptor) { return isatty(descriptor) == 1 && environment("TERM") != "dumb"; }
bool wants_color(int descriptor) { return is_terminal(descriptor) && environment("NO_COLOR").empty(); }

int columns_of(int descriptor) {
  if (int columns = 0; absl::SimpleAtoi(environment("COLUMNS"), &columns) && columns > 0) return columns;
  winsize size{};
  return ioctl(descriptor, TIOCGWINSZ, &size) == 0 ? size.ws_col : 0;
}

void write_report(const std::function<void(const render::Output&)>& write, const std::string& path) {
  // Not before there is something to write, so that a refusal leaves an old file as it is.
  FILE* file = path.empty() ? stdout : nullptr;
  const auto check = [&](bool succeeded) {
    if (!succeeded)
      throw Error((path.empty() ? "standard output" : path) +
                  ": cannot write: " + std::generic_category().message(errno));
  };
  write([&](std::string_view text) {
    if (file == nullptr) file = std::fopen(path.c_str(), "w");
    check(file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size());
  });
  check((file == stdout ? std::fflush(file) : std::fclose(file)) == 0);
}

void write_report(const std::string& text, const std::string& path) {
  write_report([&](const render::Output& out) { out(text); }, path);
}

void write_report(const analysis::Merged& merged, const ReportArguments& arguments, std::optional<Progress>& progress) {
  const render::Format& format = render::format_named(arguments.format);
  const analysis::Summary summary(merged, render::advice_for(merged, format));
  const bool shares_terminal = arguments.output.empty() && isatty(STDOUT_FILENO) == 1;
  write_report(
      [&](const render::Output& out) {
        render::write(summary, format.name, [&](std::string_view text) {
          if (shares_terminal || format.brief) progress.reset();
          out(text);
        });
      },
      arguments.output);
  progress.reset();
  // Nobody reads a trace's own copy.
  if (!format.is_only_figures && format.name != "trace" && (format.brief || !merged.prediction)) return;
  for (const std::string& warning : summary.warnings) warn(warning);
  if (!format.is_only_figures) return;
  for (const auto& [kind, sentence, is_minor] : render::finding_list(summary).items) warn(kind + ": " + sentence);
}

void choose_output(ReportArguments& arguments) {
  if (arguments.output == "-") arguments.output.clear();
  arguments.output = expand_home(arguments.output);
  if (arguments.output.ends_with(".lmem")) {
    throw Error(arguments.output + ": that is the name of a profile; choose another for the report");
  }
  if (arguments.format.empty()) arguments.format = format_for(arguments.output);
  arguments.options.color = arguments.output.empty() && wants_color(STDOUT_FILENO);
  if (arguments.output.empty()) arguments.options.width = columns_of(STDOUT_FILENO);
}

analysis::Merged load(const std::string& path, const ReportOptions& options, Progress& progress) {
  return analysis::load(path, options, [&](std::size_t done, std::size_t all) { progress.set("Reading", done, all); });
}

int report(ReportArguments arguments) {
  choose_output(arguments);
  arguments.path = arguments.path.empty() ? output_directory("") : expand_home(arguments.path);
  const render::Format& format = render::format_named(arguments.format);
  arguments.options.brief = format.brief;
  arguments.options.pictures = format.pictures;
  if (format.pictures && arguments.output.empty() && isatty(STDOUT_FILENO) == 1) {
    throw Error("--format " + std::string(format.name) + " is not for a terminal; name a file with -o");
  }
  if (arguments.watch) return watch(arguments);

  std::optional<Progress> progress("Reading");
  const analysis::Merged merged = load(arguments.path, arguments.options, *progress);
  progress->set("Writing");
  write_report(merged, arguments, progress);
  if (arguments.top_was_given && !format.brief) {
    warn("--top shortens text and Markdown only; this format lists every layer");
  }
  return 0;
}

}  // namespace layermem::cli
