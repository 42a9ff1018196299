#include "cli/commands.hpp"
#include "render/formats.hpp"
#include "support/text.hpp"

#include <absl/strings/ascii.h>

namespace layermem::cli {

int diff(DiffArguments arguments) {
  ReportArguments& common = arguments.common;
  choose_output(common);
  const std::string format = absl::AsciiStrToLower(absl::StripAsciiWhitespace(common.format));
  if (format != "text" && format != "markdown" && format != "json") {
    throw Error("--format: diff has no format '" + common.format + "'; use text, markdown or json");
  }
  if (arguments.before.empty() || arguments.after.empty()) throw Error("diff: the name of a run is empty");
  std::optional<analysis::Budget> budget;
  if (arguments.fail_above) budget = analysis::Budget::parse(*arguments.fail_above, "--fail-above");
  common.options.brief = true;
  common.options.pictures = false;

  const analysis::Diff diff = [&] {
    Progress progress("Reading");
    const analysis::Merged before = load(arguments.before, common.options, progress);
    return analysis::diff(before, load(arguments.after, common.options, progress), budget);
  }();
  write_report(render::render(diff, format), common.output);
  if (format == "json" || !common.output.empty()) {
    for (const std::string& warning : diff.warnings) warn(warning);
    if (diff.is_over_budget()) warn("a peak grew by more than " + arguments.fail_above.value_or(""));
  }
  if (diff.is_over_budget()) return 1;
  if (budget && !diff.gaps.empty()) throw Error("--fail-above cannot be checked. " + diff.gaps.front());
  return 0;
}

}  // namespace layermem::cli
