// The kept steps as a Chrome trace, for Perfetto.
#include "analysis/step_trace.hpp"
#include "analysis/verdicts.hpp"
#include "model/space.hpp"
#include "render/json/json.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <set>
#include <utility>

namespace layermem::render {
namespace {

using analysis::StepTrace, ledger::Change, ledger::Time;

std::string quoted(const std::string& raw) { return dump(printable(raw)); }

constexpr Time microsecond = 1000;

/// For each instant, and last for the step's end, in nanoseconds from its start. Calls have times, and what lies
/// between them is spread evenly. In formats 1 to 3 nothing has one, and each instant takes a microsecond.
std::vector<Time> times_of(const StepTrace& trace, const ledger::KeptStep& step) {
  const std::size_t count = trace.instants.size();
  const Time length = step.began_ns == 0 ? count * microsecond : step.ended_ns - std::min(step.began_ns, step.ended_ns);
  std::vector<Time> times{0};
  const auto reach = [&](std::size_t instant, Time time) {
    const Time from = times.back(), steps = instant + 1 - times.size();
    time = std::max(time, from + steps);  // a viewer shows only one value for each time
    for (Time i = 1; i <= steps; ++i) times.push_back(time - (time - from) / steps * (steps - i));
  };
  for (std::size_t i = 1; i < count; ++i) {
    for (const StepTrace::Event& event : trace.events_of(i)) {
      const StepTrace::Call& call = trace.calls[event.call];
      const Time time = event.kind == Change::enter ? call.began_ns : event.kind == Change::exit ? call.ended_ns : 0;
      if (time > step.began_ns) reach(i, std::min(time - step.began_ns, length));
    }
  }
  reach(count, length);
  return times;
}

std::string in_microseconds(Time time) {
  return time % microsecond == 0 ? std::to_string(time / microsecond)
                                 : absl::StrFormat("%d.%03d", time / microsecond, time % microsecond);
}

/// Writes one rank's events. Its first thread has the steps, and the others the calls.
class Process {
 public:
  Process(const Output& out, const char*& separator, const RankFigures& rank, const analysis::Detail& detail)
      : out_(out), separator_(separator), rank_(rank), detail_(detail) {
    for (const SpaceFigures& space : rank.spaces) {
      if (const std::optional<SpaceId> id = model::Space::of(space.name).id()) spaces_.emplace(*id, &space);
    }
    add("process_name", 'M', 0, 0, R"(,"args":{"name":%s})",
        quoted(absl::StrFormat("rank %d%s", rank.rank, rank.host.empty() ? "" : " on " + rank.host)));
    add("process_sort_index", 'M', 0, 0, R"(,"args":{"sort_index":%d})", rank.rank);
    add("thread_name", 'M', 0, 0, R"(,"args":{"name":"steps"})");
  }

  void add_step(const ledger::KeptStep& step, Time start) {
    const StepTrace trace = analysis::trace_of(step, detail_.layers.size());
    std::vector<Time> times = times_of(trace, step);
    start = std::max(start, next_start_);
    for (Time& time : times) time += start;
    const Time end = times.back();
    next_start_ = end + 1;
    step_ = step.number;
    const bool has_ended = step.number <= rank_.steps;
    const std::string name = !has_ended && rank_.state == State::finished
                                 ? "after the last step"
                                 : absl::StrFormat("step %d%s", step.number, has_ended ? "" : ", unfinished");
    add(name, 'X', start, 0, R"(,"dur":%s)", in_microseconds(end - start));
    for (const auto& [first, after, left_out] : trace.thinned) {
      add(absl::StrFormat("thinned: %d changes are left out", left_out), 'X', times[first], 0, R"(,"dur":%s)",
          in_microseconds(times[after - 1] - times[first]));
    }
    std::set<SpaceId> past_peak;
    for (std::size_t i = 0; i < trace.instants.size(); ++i) {
      for (const StepTrace::Event& event : trace.events_of(i)) take(trace, event, times[i]);
      for (const auto& [space, counter] : changed_) {
        const Bytes bytes = add_counter(space, counter, times[i]);
        const SpaceFigures& figures = *spaces_[space];
        if (counter == used && bytes == figures.peak_bytes && figures.peak_at && figures.peak_at->step == step.number &&
            past_peak.insert(space).second) {
          add_mark(absl::StrFormat("%s peak, %s", figures.name, format_size(bytes)), times[i],
                   json_of_blocks(figures.blocks_at_peak));
        }
      }
      changed_.clear();
    }
    if (&step == &detail_.steps.back() && is_dead(rank_.state)) add_death(end);
    while (!open_.empty()) exit(open_.back().call, end);
    // The next kept step need not follow this one.
    for (auto& [key, bytes] : counters_) {
      if (std::exchange(bytes, 0) != 0) add_counter(key.first, key.second, end);
    }
  }

 private:
  struct Open {
    std::size_t call;
    std::size_t thread;
  };
  static constexpr std::size_t used = roles.size(), reserved = used + 1;  // the counters after the roles'

  template <class... Values>
  void add(const std::string& name, char kind, Time time, std::size_t thread, const absl::FormatSpec<Values...>& rest,
           const Values&... values) {
    out_(absl::StrFormat(R"(%s{"name":%s,"ph":"%c","ts":%s,"pid":%d,"tid":%d%s})", std::exchange(separator_, ",\n"),
                         quoted(name), kind, in_microseconds(time), pid(), pid() * most_threads + thread,
                         absl::StrFormat(rest, values...)));
  }

  /// Perfetto takes the lowest numbers for the system's, and wants each thread's to be unique in the trace.
  [[nodiscard]] std::int64_t pid() const { return rank_.rank + std::int64_t{1000}; }
  static constexpr std::size_t most_threads = 1000;

  void add_mark(const std::string& name, Time time, const Json& about = Json::object()) {
    add(name, 'i', time, 0, R"(,"s":"t","args":%s)", dump(about));
  }

  Bytes add_counter(SpaceId space, std::size_t counter, Time time) {
    const Bytes bytes = counters_[{space, counter}];
    const char* name = counter == used ? "used" : counter == reserved ? "reserved" : name_of(roles.at(counter));
    add(spaces_[space]->name + " " + name, 'C', time, 0, R"(,"args":{"bytes":%d})", bytes);
    return bytes;
  }

  void add_failure(const StepTrace::Event& event, Time time) {
    Json about = Json::object();
    for (const Failure& failure : rank_.failures) {
      if (failure.at.step != step_ || failure.bytes != event.bytes || failure.space != spaces_[event.space]->name)
        continue;
      about = json_of_provenance(failure.made);
      about.update(json_of_blocks(failure.blocks));
    }
    add_mark("could not get " + format_size(event.bytes), time, about);
  }

  void add_death(Time time) {
    Json about = Json::object();
    for (const SpaceFigures& space : rank_.spaces) about[space.name] = json_of_blocks(space.blocks_live);
    add_mark(analysis::verb_of(rank_.state) + (" " + analysis::where(rank_)), time, about);
  }

  void take(const StepTrace& trace, const StepTrace::Event& event, Time time) {
    if (event.kind == Change::enter) enter(trace.calls[event.call], event.call, time);
    if (event.kind == Change::exit) exit(event.call, time);
    if (!spaces_.contains(event.space)) return;
    if (event.kind == Change::failure) add_failure(event, time);
    const auto shift = [&](std::size_t counter) {
      counters_[{event.space, counter}] += event.bytes;
      changed_.emplace(event.space, counter);
    };
    if (event.kind == Change::reserve) shift(reserved);
    if (event.kind != Change::use) return;
    shift(used);
    shift(static_cast<std::size_t>(trace.blocks[event.block].role));
  }

  /// Each thread has a track. Where threads are not known, or too many, an outermost call takes the first that is free.
  void enter(const StepTrace::Call& call, std::size_t place, Time time) {
    const auto parent = std::ranges::find(open_.rbegin(), open_.rend(), call.parent, &Open::call);
    if (call.thread != 0 && tracks_.size() < most_threads / 2) tracks_.emplace(call.thread, tracks_.size() + 1);
    const auto own = tracks_.find(call.thread);
    std::size_t thread = parent != open_.rend() ? parent->thread
                         : own != tracks_.end() ? own->second
                                                : tracks_.size() + 1;
    while (parent == open_.rend() && thread + 1 < most_threads && std::ranges::count(open_, thread, &Open::thread) != 0)
      ++thread;
    if (thread > named_threads_) {
      add("thread_name", 'M', 0, named_threads_ = thread, R"(,"args":{"name":"%s"})",
          own == tracks_.end() ? "calls" : absl::StrFormat("thread %d", call.thread));
    }
    open_.push_back({place, thread});
    const char* phase = name_of(call.phase.value_or(Phase{}));
    add(detail_.layers[call.layer], 'B', time, thread, R"(,"cat":"%s","args":{"phase":"%s"})", phase, phase);
  }

  void exit(std::size_t call, Time time) {
    const auto open = std::ranges::find(open_.rbegin(), open_.rend(), call, &Open::call);
    add("", 'E', time, open->thread, "");
    open_.erase(std::prev(open.base()));
  }

  const Output& out_;
  const char*& separator_;
  const RankFigures& rank_;
  const analysis::Detail& detail_;
  std::map<SpaceId, const SpaceFigures*> spaces_;  // those that the report shows
  std::vector<Open> open_;
  std::map<ThreadId, std::size_t> tracks_;
  std::size_t named_threads_ = 0;
  Time next_start_ = 0;
  std::uint64_t step_ = 0;
  std::map<std::pair<SpaceId, std::size_t>, Bytes> counters_;
  std::set<std::pair<SpaceId, std::size_t>> changed_;
};

}  // namespace

void write_trace(const Summary& summary, const Output& out) {
  // Ranks are aligned by their clocks. A step that has no times starts at the same time in all, after a gap.
  Time origin = UINT64_MAX;
  std::map<std::uint64_t, Time> starts;
  for_each_rank(summary.merged, [&](const analysis::WholeRank& rank) {
    for (const ledger::KeptStep& step : rank.detail.steps) {
      if (step.began_ns != 0) {
        origin = std::min(origin, step.began_ns + rank.figures.clock_offset_ns);
      } else {
        starts[step.number] =
            std::max(starts[step.number], analysis::trace_of(step, rank.detail.layers.size()).instants.size());
      }
    }
  });
  for (Time next = 0; auto& [number, length] : starts) next += std::exchange(length, next * microsecond) * 21 / 20 + 2;

  const Json about = {
      {"time", starts.empty() ? "the host's clock for steps and calls; allocations are spread evenly between them"
                              : "one microsecond for each event; not the clock"},
      {"warnings", summary.warnings},
      {"findings", list_of(summary.findings, json_of_finding)}};
  out(R"({"otherData":)" + dump(about) + R"(,"traceEvents":[)");
  const char* separator = "\n";
  for_each_rank(summary.merged, [&](const analysis::WholeRank& rank) {
    Process process(out, separator, rank.figures, rank.detail);
    for (const ledger::KeptStep& step : rank.detail.steps) {
      process.add_step(
          step, step.began_ns == 0 ? starts[step.number] : step.began_ns + rank.figures.clock_offset_ns - origin);
    }
  });
  out("]}\n");
}

}  // namespace layermem::render
