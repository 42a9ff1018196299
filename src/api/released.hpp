// The report's structs as release 0.1 has them, where they have changed since. A program that was built against it
// links to symbols without LAYERMEM_STRUCTS_VERSION, and those take and give these.
#pragma once

#include <layermem/report.hpp>

namespace layermem::released {

struct ReportOptions {
  std::optional<int> rank;
  std::string space;
  int depth, top;
  std::string sort;
  bool color, brief, now, pictures;

  [[nodiscard]] layermem::ReportOptions today() const {
    return {rank, space, depth, top, sort, color, brief, now, pictures};
  }
};

using ByRole = EnumArray<Role, Bytes, 9>;

struct LayerFigures {
  std::string name, type;
  ByRole at_peak, max, live;
  Bytes max_bytes = 0;
  ByRole subtree_max;
  Bytes subtree_max_bytes = 0;
  EnumArray<Phase, PhaseFigures, layermem::phases.size()> phases;
  std::vector<TensorFigures> tensors;
};
void fields(LayerFigures& v, auto&& f) {
  f(1, v.name), f(2, v.type), f(3, v.at_peak), f(4, v.max), f(5, v.live), f(6, v.max_bytes), f(7, v.subtree_max),
      f(8, v.subtree_max_bytes), f(9, v.phases), f(10, v.tensors);
}

struct Holding {
  std::string layer, type;
  ByRole bytes;
};
void fields(Holding& v, auto&& f) { f(1, v.layer), f(2, v.type), f(3, v.bytes); }

struct Moment {
  std::uint64_t step = 0;
  std::string layer;
  std::optional<Phase> phase;
};
void fields(Moment& v, auto&& f) { f(1, v.step), f(2, v.layer), f(3, v.phase); }

struct Reading {
  std::uint64_t step = 0;
  Bytes used_bytes = 0, cached_bytes = 0, charged_bytes = 0;
  std::optional<Bytes> driver_cached_bytes, outside_framework_bytes;
};
void fields(Reading& v, auto&& f) {
  f(1, v.step), f(2, v.used_bytes), f(3, v.cached_bytes), f(4, v.charged_bytes), f(5, v.driver_cached_bytes),
      f(6, v.outside_framework_bytes);
}

struct Leak {
  std::string layer;
  std::optional<Role> role;
  Bytes bytes = 0, bytes_per_step = 0;
  std::uint64_t first_step = 0;
};
void fields(Leak& v, auto&& f) {
  f(1, v.layer), f(2, v.role), f(3, v.bytes), f(4, v.bytes_per_step), f(5, v.first_step);
}

struct Finding {
  std::string kind;
  int rank = 0;
  std::string space, layer;
  Bytes bytes = 0;
  std::string message;
  std::optional<Leak> leak;
  std::optional<std::uint64_t> steps_left;
};

struct SpaceFigures {
  std::string name;
  std::vector<std::string> sources;
  Bytes min_block_bytes = 0, peak_bytes = 0, live_bytes = 0;
  std::optional<Moment> peak_at;
  std::optional<PoolFigures> pools;
  std::optional<Reading> reading;
  std::vector<LayerFigures> layers;
  std::vector<StepFigures> series;
  std::vector<Mark> marks;
  std::map<std::string, Bytes> allocator;
  std::vector<Limit> limits;
  std::vector<Leak> leaks;
  std::optional<Bytes> last_charged_bytes, most_charged_bytes;
};
void fields(SpaceFigures& v, auto&& f) {
  f(1, v.name), f(2, v.sources), f(3, v.min_block_bytes), f(4, v.peak_bytes), f(5, v.live_bytes), f(6, v.peak_at),
      f(7, v.pools), f(8, v.reading), f(9, v.layers), f(10, v.series), f(11, v.marks), f(12, v.allocator),
      f(13, v.limits), f(14, v.leaks), f(15, v.last_charged_bytes), f(16, v.most_charged_bytes);
}

struct Failure {
  std::string space;
  Bytes bytes = 0, live_bytes = 0;
  Moment at;
  bool recovered = false;
  Cause cause{};
  std::vector<Holding> holders;
  std::uint64_t other_holders = 0;
  ByRole held_by_others;
  std::optional<Bytes> cached_bytes;
  Bytes largest_hole_bytes = 0;
  std::vector<Pin> pins;
  std::optional<Limit> limit;
};
void fields(Failure& v, auto&& f) {
  f(1, v.space), f(2, v.bytes), f(3, v.live_bytes), f(4, v.at), f(5, v.recovered), f(6, v.cause), f(7, v.holders),
      f(8, v.other_holders), f(9, v.held_by_others), f(10, v.cached_bytes), f(11, v.largest_hole_bytes), f(12, v.pins),
      f(13, v.limit);
}

struct RankFigures {
  int rank = 0, world_size = 0;
  std::string program, host, target;
  std::map<std::string, std::string> tags;
  std::uint64_t steps = 0;
  State state{};
  std::optional<Moment> open_call;
  std::vector<Failure> failures;
  Quality quality;
  std::vector<SpaceFigures> spaces;
  std::vector<std::string> notices, adapter_notices;
  std::optional<Ending> ending;
  std::vector<MetricFigures> metrics;
  std::vector<WindowFigures> windows;
  std::map<std::string, std::string> hardware, versions;
  std::vector<std::string> command;
};
void fields(RankFigures& v, auto&& f) {
  f(1, v.rank), f(2, v.world_size), f(3, v.program), f(4, v.host), f(5, v.target), f(6, v.tags), f(7, v.steps),
      f(8, v.state), f(9, v.open_call), f(10, v.failures), f(11, v.quality), f(12, v.spaces), f(13, v.notices),
      f(14, v.adapter_notices), f(15, v.ending), f(16, v.metrics), f(17, v.windows), f(18, v.hardware),
      f(19, v.versions), f(20, v.command);
}

}  // namespace layermem::released
