// The kept steps as a Chrome trace, for Perfetto. Events have an order and no time, so each takes one microsecond.
#include "analysis/timeline.hpp"
#include "ledger/space_tally.hpp"
#include "render/formats.hpp"
#include "render/json/json.hpp"
#include "render/text/document.hpp"
#include "support/sizes.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <set>

namespace layermem::render {
namespace {

using ledger::Change;

std::string quoted(const std::string& raw) { return dump(printable(raw)); }

/// Writes one rank's events. Its first thread has the steps, and the others the calls.
class Process {
 public:
  Process(std::string& text, const RankFigures& rank, const analysis::Detail& detail)
      : text_(text), rank_(rank), detail_(detail) {
    add("process_name", 'M', 0, 0, R"(,"args":{"name":%s})",
        quoted(absl::StrFormat("rank %d on %s", rank.rank, rank.host)));
    add("process_sort_index", 'M', 0, 0, R"(,"args":{"sort_index":%d})", rank.rank);
    add("thread_name", 'M', 0, 0, R"(,"args":{"name":"steps"})");
  }

  void add_step(const ledger::KeptStep& step, std::size_t start) {
    const analysis::Replay replay = analysis::replay_of(detail_, step);
    const std::size_t end = start + replay.instants.size();
    const bool has_ended = step.number <= rank_.steps;
    const std::string name = !has_ended && rank_.state == State::finished
                                 ? "after the last step"
                                 : absl::StrFormat("step %d%s", step.number, has_ended ? "" : ", unfinished");
    add(name, 'X', start, 0, R"(,"dur":%d)", end - start);
    std::set<ledger::SpaceId> past_peak;
    for (std::size_t i = 0; i < replay.instants.size(); ++i) {
      for (const Change& change : replay.changes_of(i)) take(change, start + i);
      for (const auto& [space, counter] : changed_) {
        const Bytes bytes = add_counter(space, counter, start + i);
        const SpaceFigures& figures = *figures_of(space);
        if (counter == used && bytes == figures.peak_bytes && figures.peak_at && figures.peak_at->step == step.number &&
            past_peak.insert(space).second) {
          add_mark(absl::StrFormat("%s peak, %s", figures.name, format_size(bytes)), start + i);
        }
      }
      changed_.clear();
    }
    if (&step == &detail_.steps.back() && is_dead(rank_.state))
      add_mark(verb_of(rank_.state) + (" " + where(rank_)), end);
    while (!open_.empty()) exit(open_.back().call, end);
    // The next kept step need not follow this one.
    for (auto& [key, bytes] : counters_) {
      if (std::exchange(bytes, 0) != 0) add_counter(key.first, key.second, end);
    }
  }

 private:
  struct Open {
    ledger::CallSlot call;
    std::size_t thread;
  };
  static constexpr std::size_t used = roles.size(), reserved = used + 1;  // the counters after the roles'

  template <class... Values>
  void add(const std::string& name, char kind, std::size_t time, std::size_t thread,
           const absl::FormatSpec<Values...>& rest, const Values&... values) {
    absl::StrAppendFormat(&text_, R"(%s{"name":%s,"ph":"%c","ts":%d,"pid":%d,"tid":%d%s})",
                          text_.ends_with('[') ? "\n" : ",\n", quoted(name), kind, time, pid(),
                          pid() * most_threads + thread, absl::StrFormat(rest, values...));
  }

  /// Perfetto takes the lowest numbers for the system's, and wants each thread's to be unique in the trace.
  [[nodiscard]] std::int64_t pid() const { return rank_.rank + std::int64_t{1000}; }
  static constexpr std::size_t most_threads = 100;

  void add_mark(const std::string& name, std::size_t time) { add(name, 'i', time, 0, R"(,"s":"t")"); }

  Bytes add_counter(ledger::SpaceId space, std::size_t counter, std::size_t time) {
    const Bytes bytes = counters_[{space, counter}];
    const char* name = counter == used ? "used" : counter == reserved ? "reserved" : name_of(roles.at(counter));
    add(ledger::space_name(space) + " " + name, 'C', time, 0, R"(,"args":{"bytes":%d})", bytes);
    return bytes;
  }

  /// Null if the report leaves it out.
  [[nodiscard]] const SpaceFigures* figures_of(ledger::SpaceId space) const {
    const auto found = std::ranges::find(rank_.spaces, ledger::space_name(space), &SpaceFigures::name);
    return found == rank_.spaces.end() ? nullptr : &*found;
  }

  void take(const Change& change, std::size_t time) {
    if (change.kind == Change::enter) enter(change, time);
    if (change.kind == Change::exit) exit(change.call, time);
    if (figures_of(change.space) == nullptr) return;
    if (change.kind == Change::failure) add_mark("could not get " + format_size(change.bytes), time);
    const auto shift = [&](std::size_t counter) {
      counters_[{change.space, counter}] += change.bytes;
      changed_.emplace(change.space, counter);
    };
    if (change.kind == Change::reserve) shift(reserved);
    if (change.kind != Change::use) return;
    shift(used);
    shift(static_cast<std::size_t>(change.role));
  }

  /// A kept step does not name threads. An outermost call takes the first track that is free.
  void enter(const Change& change, std::size_t time) {
    const auto parent = std::ranges::find(open_.rbegin(), open_.rend(), change.block, &Open::call);
    std::size_t thread = 1;
    if (parent != open_.rend()) thread = parent->thread;
    while (parent == open_.rend() && thread + 1 < most_threads && std::ranges::count(open_, thread, &Open::thread) != 0)
      ++thread;
    if (thread > named_threads_) add("thread_name", 'M', 0, named_threads_ = thread, R"(,"args":{"name":"calls"})");
    open_.push_back({change.call, thread});
    const char* phase = name_of(static_cast<Phase>(change.bytes));
    add(detail_.layers[change.layer], 'B', time, thread, R"(,"cat":"%s","args":{"phase":"%s"})", phase, phase);
  }

  void exit(ledger::CallSlot call, std::size_t time) {
    const auto open = std::ranges::find(open_.rbegin(), open_.rend(), call, &Open::call);
    if (open == open_.rend()) return;
    add("", 'E', time, open->thread, "");
    open_.erase(std::prev(open.base()));
  }

  std::string& text_;
  const RankFigures& rank_;
  const analysis::Detail& detail_;
  std::vector<Open> open_;
  std::size_t named_threads_ = 0;
  std::map<std::pair<ledger::SpaceId, std::size_t>, Bytes> counters_;
  std::set<std::pair<ledger::SpaceId, std::size_t>> changed_;
};

}  // namespace

std::string as_trace(const analysis::Merged& merged) {
  // A step starts at the same time in all ranks, after a gap.
  std::map<std::uint64_t, std::size_t> starts;
  for (const analysis::Detail& detail : merged.details) {
    for (const ledger::KeptStep& step : detail.steps)
      starts[step.number] = std::max(starts[step.number], analysis::replay_of(detail, step).instants.size());
  }
  for (std::size_t next = 0; auto& [number, length] : starts) next += std::exchange(length, next) * 21 / 20 + 2;

  std::string text = R"({"otherData":{"time":"one microsecond for each event; not the clock"},"traceEvents":[)";
  for (const analysis::Detail& detail : merged.details) {
    Process process(text, *std::ranges::lower_bound(merged.ranks, detail.rank, {}, &RankFigures::rank), detail);
    for (const ledger::KeptStep& step : detail.steps) process.add_step(step, starts[step.number]);
  }
  return text + "]}\n";
}

}  // namespace layermem::render
