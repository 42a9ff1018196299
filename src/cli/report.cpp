#include "cli/commands.hpp"
#include "support/launcher.hpp"
#include "support/text.hpp"

#include <unistd.h>

#include <cstdio>

namespace layermem::cli {
namespace {

std::string format_for(const std::filesystem::path& output) {
  const std::string extension = output.extension();
  if (extension == ".json" || extension == ".csv") return extension.substr(1);
  return extension == ".md" ? "markdown" : "text";
}

}  // namespace

bool is_terminal(int descriptor) { return isatty(descriptor) == 1 && environment("TERM") != "dumb"; }
bool wants_color(int descriptor) { return is_terminal(descriptor) && environment("NO_COLOR").empty(); }

void write_report(const std::string& text, const std::string& path) {
  FILE* file = path.empty() ? stdout : std::fopen(path.c_str(), "w");
  bool written = file != nullptr && std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (file != nullptr) written = (file == stdout ? std::fflush(file) : std::fclose(file)) == 0 && written;
  if (!written) {
    throw Error((path.empty() ? "standard output" : path) +
                ": cannot write: " + std::generic_category().message(errno));
  }
}

int report(ReportArguments arguments) {
  if (arguments.output == "-") arguments.output.clear();
  if (arguments.output.ends_with(".lmem")) {
    throw Error(arguments.output + ": that is the name of a profile; choose another for the report");
  }
  if (arguments.format.empty()) arguments.format = format_for(arguments.output);
  if (arguments.path.empty()) arguments.path = output_directory("");
  arguments.options.brief = is_brief_format(arguments.format);
  arguments.options.color = arguments.output.empty() && wants_color(STDOUT_FILENO);
  if (arguments.watch) return watch(arguments);

  const Report report = Report::load(arguments.path, arguments.options);
  write_report(report.render(arguments.format), arguments.output);
  if (arguments.top_was_given && !arguments.options.brief) {
    warn("--top shortens text and Markdown only; this format lists every layer");
  }
  if (arguments.format == "csv") {
    for (const std::string& warning : report.warnings()) warn(warning);
  }
  return 0;
}

}  // namespace layermem::cli
