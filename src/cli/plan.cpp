#include "plan/plan.hpp"
#include "cli/commands.hpp"
#include "render/formats.hpp"
#include "support/launcher.hpp"

namespace layermem::cli {
namespace {

int write_plan(ReportArguments& common, const std::function<analysis::Merged(const analysis::OnProgress&)>& predict) {
  choose_output(common);
  const render::Format& format = render::format_named(common.format);
  render::require_plan_format(format);
  common.options.brief = format.brief;
  common.options.pictures = format.pictures;

  std::optional<Progress> progress("Planning");
  const analysis::Merged merged =
      predict([&](std::size_t done, std::size_t all) { progress->set("Planning", done, all); });
  write_report(merged, common, progress);
  return merged.prediction && merged.prediction->fits() ? 0 : 1;
}

}  // namespace

int plan(PlanArguments arguments) {
  return write_plan(arguments.common, [&](const analysis::OnProgress& on_progress) {
    return planning::plan({arguments.runs.begin(), arguments.runs.end()}, arguments.question, arguments.what_ifs,
                          arguments.common.options, on_progress);
  });
}

int advise(PlanArguments arguments) {
  if (arguments.runs.empty()) arguments.runs = {output_directory("")};
  return write_plan(arguments.common, [&](const analysis::OnProgress& on_progress) {
    return planning::advise({arguments.runs.begin(), arguments.runs.end()},
                            {arguments.question, arguments.only, arguments.what_ifs.peak_only},
                            arguments.common.options, on_progress);
  });
}

}  // namespace layermem::cli
