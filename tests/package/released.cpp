// Uses a member from the far end of each of the report's structs. It is compiled against a release's headers too.
#include <layermem/layermem.hpp>
#include <layermem/report.hpp>

#include <unistd.h>

#include <cstdio>

namespace api {
constexpr int tag_value = 8;
}

using namespace layermem;

extern "C" __attribute__((visibility("default"))) int print_report() try {
  const Recording recording("out");
  tag("batch", std::to_string(api::tag_value));
  const Layer layer("fc", "Linear");
  const auto* const block = reinterpret_cast<const void*>(0x1000);
  {
    const Call call(layer, Phase::forward);
    layermem_on_alloc(LAYERMEM_HOST, block, 4096);
    layermem_on_free(LAYERMEM_HOST, block);
  }
  end_step();
  if (chdir("/") != 0) return 4;
  ReportOptions options;
  options.pictures = false;
  const Report report = Report::current(options);
  const RankFigures& rank = report.ranks().at(0);
  const SpaceFigures& host = rank.spaces.at(0);
  const LayerFigures& fc = host.layers.back();
  const Finding finding = report.findings().at(0);
  std::printf("%s %s %s %ld %ld %ld %s %s\n", rank.tags.at("batch").c_str(), rank.windows.at(1).name.c_str(),
              fc.type.c_str(), host.peak_bytes, host.series.at(0).peak_bytes, fc.phases[Phase::forward].workspace_bytes,
              finding.kind.c_str(), finding.layer.c_str());
  try {
    return report.render("trace").empty() ? 1 : 2;
  } catch (const Error&) {
    return 0;
  }
} catch (const std::exception& error) {
  std::puts(error.what());
  return 3;
}
