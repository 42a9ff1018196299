#include "plan/plan.hpp"
#include "cli/commands.hpp"
#include "render/formats.hpp"

namespace layermem::cli {

int plan(PlanArguments arguments) {
  ReportArguments& common = arguments.common;
  choose_output(common);
  const render::Format& format = render::format_named(common.format);
  render::require_plan_format(format);
  common.options.brief = format.brief;

  std::optional<Progress> progress("Planning");
  const analysis::Merged merged =
      planning::plan({arguments.runs.begin(), arguments.runs.end()}, arguments.question, common.options,
                     [&](std::size_t done, std::size_t all) { progress->set("Planning", done, all); });
  write_report(merged, common, progress);
  return merged.prediction && merged.prediction->fits() ? 0 : 1;
}

}  // namespace layermem::cli
