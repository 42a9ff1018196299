// The kept steps as a Chrome trace, for Perfetto. Events have an order and no time, so each takes one microsecond.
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

using analysis::StepTrace, ledger::Change;

std::string quoted(const std::string& raw) { return dump(printable(raw)); }

/// Writes one rank's events. Its first thread has the steps, and the others the calls.
class Process {
 public:
  Process(const Output& out, const char*& separator, const RankFigures& rank, const analysis::Detail& detail)
      : out_(out), separator_(separator), rank_(rank), detail_(detail) {
    for (const SpaceFigures& space : rank.spaces) {
      if (const std::optional<SpaceId> id = model::Space::of(space.name).id()) spaces_.emplace(*id, &space);
    }
    add("process_name", 'M', 0, 0, R"(,"args":{"name":%s})",
        quoted(absl::StrFormat("rank %d on %s", rank.rank, rank.host)));
    add("process_sort_index", 'M', 0, 0, R"(,"args":{"sort_index":%d})", rank.rank);
    add("thread_name", 'M', 0, 0, R"(,"args":{"name":"steps"})");
  }

  void add_step(const ledger::KeptStep& step, std::size_t start) {
    const StepTrace trace = analysis::trace_of(step, detail_.layers.size());
    const std::size_t end = start + trace.instants.size();
    const bool has_ended = step.number <= rank_.steps;
    const std::string name = !has_ended && rank_.state == State::finished
                                 ? "after the last step"
                                 : absl::StrFormat("step %d%s", step.number, has_ended ? "" : ", unfinished");
    add(name, 'X', start, 0, R"(,"dur":%d)", end - start);
    std::set<SpaceId> past_peak;
    for (std::size_t i = 0; i < trace.instants.size(); ++i) {
      for (const StepTrace::Event& event : trace.events_of(i)) take(trace, event, start + i);
      for (const auto& [space, counter] : changed_) {
        const Bytes bytes = add_counter(space, counter, start + i);
        const SpaceFigures& figures = *spaces_[space];
        if (counter == used && bytes == figures.peak_bytes && figures.peak_at && figures.peak_at->step == step.number &&
            past_peak.insert(space).second) {
          add_mark(absl::StrFormat("%s peak, %s", figures.name, format_size(bytes)), start + i);
        }
      }
      changed_.clear();
    }
    if (&step == &detail_.steps.back() && is_dead(rank_.state))
      add_mark(analysis::verb_of(rank_.state) + (" " + analysis::where(rank_)), end);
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
  void add(const std::string& name, char kind, std::size_t time, std::size_t thread,
           const absl::FormatSpec<Values...>& rest, const Values&... values) {
    out_(absl::StrFormat(R"(%s{"name":%s,"ph":"%c","ts":%d,"pid":%d,"tid":%d%s})", std::exchange(separator_, ",\n"),
                         quoted(name), kind, time, pid(), pid() * most_threads + thread,
                         absl::StrFormat(rest, values...)));
  }

  /// Perfetto takes the lowest numbers for the system's, and wants each thread's to be unique in the trace.
  [[nodiscard]] std::int64_t pid() const { return rank_.rank + std::int64_t{1000}; }
  static constexpr std::size_t most_threads = 100;

  void add_mark(const std::string& name, std::size_t time) { add(name, 'i', time, 0, R"(,"s":"t")"); }

  Bytes add_counter(SpaceId space, std::size_t counter, std::size_t time) {
    const Bytes bytes = counters_[{space, counter}];
    const char* name = counter == used ? "used" : counter == reserved ? "reserved" : name_of(roles.at(counter));
    add(spaces_[space]->name + " " + name, 'C', time, 0, R"(,"args":{"bytes":%d})", bytes);
    return bytes;
  }

  void take(const StepTrace& trace, const StepTrace::Event& event, std::size_t time) {
    if (event.kind == Change::enter) enter(trace.calls[event.call], event.call, time);
    if (event.kind == Change::exit) exit(event.call, time);
    if (!spaces_.contains(event.space)) return;
    if (event.kind == Change::failure) add_mark("could not get " + format_size(event.bytes), time);
    const auto shift = [&](std::size_t counter) {
      counters_[{event.space, counter}] += event.bytes;
      changed_.emplace(event.space, counter);
    };
    if (event.kind == Change::reserve) shift(reserved);
    if (event.kind != Change::use) return;
    shift(used);
    shift(static_cast<std::size_t>(trace.blocks[event.block].role));
  }

  /// A kept step does not name threads. An outermost call takes the first track that is free.
  void enter(const StepTrace::Call& call, std::size_t place, std::size_t time) {
    const auto parent = std::ranges::find(open_.rbegin(), open_.rend(), call.parent, &Open::call);
    std::size_t thread = 1;
    if (parent != open_.rend()) thread = parent->thread;
    while (parent == open_.rend() && thread + 1 < most_threads && std::ranges::count(open_, thread, &Open::thread) != 0)
      ++thread;
    if (thread > named_threads_) add("thread_name", 'M', 0, named_threads_ = thread, R"(,"args":{"name":"calls"})");
    open_.push_back({place, thread});
    const char* phase = name_of(call.phase.value_or(Phase{}));
    add(detail_.layers[call.layer], 'B', time, thread, R"(,"cat":"%s","args":{"phase":"%s"})", phase, phase);
  }

  void exit(std::size_t call, std::size_t time) {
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
  std::size_t named_threads_ = 0;
  std::map<std::pair<SpaceId, std::size_t>, Bytes> counters_;
  std::set<std::pair<SpaceId, std::size_t>> changed_;
};

}  // namespace

void write_trace(const Summary& summary, const Output& out) {
  // A step starts at the same time in all ranks, after a gap.
  std::map<std::uint64_t, std::size_t> starts;
  for_each_rank(summary.merged, [&](const analysis::WholeRank& rank) {
    for (const ledger::KeptStep& step : rank.detail.steps)
      starts[step.number] =
          std::max(starts[step.number], analysis::trace_of(step, rank.detail.layers.size()).instants.size());
  });
  for (std::size_t next = 0; auto& [number, length] : starts) next += std::exchange(length, next) * 21 / 20 + 2;

  const Json about = {{"time", "one microsecond for each event; not the clock"},
                      {"warnings", summary.warnings},
                      {"findings", list_of(summary.findings, json_of_finding)}};
  out(R"({"otherData":)" + dump(about) + R"(,"traceEvents":[)");
  const char* separator = "\n";
  for_each_rank(summary.merged, [&](const analysis::WholeRank& rank) {
    Process process(out, separator, rank.figures, rank.detail);
    for (const ledger::KeptStep& step : rank.detail.steps) process.add_step(step, starts[step.number]);
  });
  out("]}\n");
}

}  // namespace layermem::render
