// The windows, metrics and facts of <layermem/monitor.h>.
#include <layermem/monitor.h>
#include <layermem/source.h>

#include "api/control.hpp"
#include "api/guarded.hpp"
#include "api/loggers.hpp"
#include "model/space.hpp"
#include "monitors/monitors.hpp"
#include "support/launcher.hpp"
#include "support/proc.hpp"

#include <absl/strings/ascii.h>

#include <bit>
#include <cmath>

namespace {

using namespace layermem;
using api::is_recording, api::with_metadata;
using journal::Fact;
using recorder::bounded, recorder::Registry;

void pass_edge(journal::Kind kind, const char* name) {
  if (!is_recording()) return;
  WindowId window{};
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    window = registry.window(name == nullptr || *name == '\0' ? "(unnamed)" : bounded(name), append);
  });
  if (window <= step_window) return;
  api::before_edge(LAYERMEM_WINDOW_EDGE);
  api::guarded([&] { recorder::Recorder::instance().pass_edge(kind, window); });
  api::tell_loggers_of_edge();
}

std::uint32_t define(const char* name, const char* unit, layermem_metric_kind kind, std::uint32_t layer) {
  const layermem_metric metric{sizeof metric, name, unit, kind, layer};
  return layermem_define_metric(&metric);
}

void set_reason(std::uint32_t metric, const char* reason) {
  if (!is_recording()) return;
  with_metadata([&](Registry& /*registry*/, const Registry::Append& append) {
    write_metadata(journal::UnavailableMetadata{MetricId{metric}, bounded(reason)}, append);
  });
}

void set_fact(Fact fact, const char* key, const char* value) {
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    if (fact == Fact::target && !environment("LAYERMEM_TARGET").empty()) return;
    registry.fact({fact, bounded(key), std::string(absl::StripAsciiWhitespace(bounded(value)))}, append);
  });
}

}  // namespace

void layermem_begin_window(const char* name) { pass_edge(journal::Kind::begin_window, name); }
void layermem_end_window(const char* name) { pass_edge(journal::Kind::end_window, name); }

uint32_t layermem_define_metric(const layermem_metric* metric) {
  if (metric == nullptr || metric->size < sizeof *metric || metric->name == nullptr || *metric->name == '\0' ||
      metric->kind < LAYERMEM_GAUGE || metric->kind > LAYERMEM_TIMER || !std::isfinite(metric->update_seconds) ||
      metric->update_seconds < 0 || metric->update_seconds > 1e9) {
    return 0;
  }
  std::uint32_t id = 0;
  with_metadata([&](Registry& registry, const Registry::Append& append) {
    const std::string layer(metric->layer == 0 ? "" : registry.name_of(LayerId{metric->layer}));
    if (metric->layer != 0 && layer.empty()) return;
    id = registry.metric(
        {bounded(metric->name), bounded(metric->unit), static_cast<MetricKind>(metric->kind), layer,
         bounded(metric->device), bounded(metric->device_id), bounded(metric->method), metric->update_seconds},
        append);
  });
  return id;
}

uint32_t layermem_gauge(const char* name, const char* unit, uint32_t layer) {
  return define(name, unit, LAYERMEM_GAUGE, layer);
}
uint32_t layermem_counter(const char* name, const char* unit, uint32_t layer) {
  return define(name, unit, LAYERMEM_COUNTER, layer);
}
uint32_t layermem_timer(const char* name, uint32_t layer) { return define(name, "s", LAYERMEM_TIMER, layer); }

void layermem_measure(uint32_t metric, double value) {
  if (!is_recording()) return;
  recorder::record({monotonic_ns(), std::bit_cast<std::uint64_t>(value), {metric, journal::Kind::measure}});
}

double layermem_seconds(void) { return static_cast<double>(monotonic_ns()) / 1e9; }

void layermem_unavailable(uint32_t metric, const char* reason) {
  set_reason(metric, reason == nullptr || *reason == '\0' ? "no reason was given" : reason);
}

void layermem_discard_metric(uint32_t metric) { set_reason(metric, ""); }

void layermem_count(const char* name, double amount) {
  if (is_recording()) layermem_measure(layermem_counter(name, name, 0), amount);
}

void layermem_measure_energy(void) {
  monitors::want_energy();
  if (is_recording()) api::attach();
}

void layermem_set_target(const char* name) { set_fact(Fact::target, "", name); }
void layermem_set_version(const char* software, const char* version) { set_fact(Fact::version, software, version); }

void layermem_add_device(layermem_space space, const char* model, const char* uuid) {
  const model::Space device = model::Space::of(static_cast<SpaceId>(space));
  if (device.id() != space || !device.index || recorder::this_thread.inside != 0) return;
  if (model != nullptr) set_fact(Fact::hardware, "gpu", model);
  if (uuid != nullptr && space == LAYERMEM_CUDA(*device.index)) monitors::add_gpu(*device.index, uuid);
}
