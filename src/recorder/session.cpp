#include "recorder/session.hpp"

#include "ledger/memory_metrics.hpp"
#include "model/alarms.hpp"
#include "profile/outcome.hpp"
#include "support/proc.hpp"
#include "support/text.hpp"

#include <algorithm>

namespace layermem::recorder {
namespace {

using Cut = ledger::Ledger::Cut;

/// Where to settle a part of a step: at the last point with the fewest calls open, since those leave roles undecided.
std::uint64_t best_cut(journal::Events events) {
  // A system block's next event may say that it is a pool's or a framework's, so the two are not parted.
  std::uint64_t cut = events[events.end - 1].stamp.kind == journal::Kind::system_alloc ? events.end - 1 : events.end;
  std::int64_t depth = 0;  // above that at the cut
  for (std::uint64_t position = events.end; position-- > events.begin;) {
    const journal::Kind kind = events[position].stamp.kind;
    if (kind == journal::Kind::exit) ++depth;
    if (kind != journal::Kind::enter || --depth >= 0) continue;
    depth = 0;
    cut = position;
  }
  return cut;
}

}  // namespace

Session::Session(journal::Ring& ring, std::uint64_t position, ledger::Ledger ledger,
                 std::vector<journal::Event> metadata, const std::string& directory, const profile::Identity& identity,
                 std::uint64_t journal_events)
    : ring_(ring),
      ledger_(std::move(ledger)),
      file_(directory, identity, journal_events, prepared(std::move(metadata)), position, host_memory_.last()),
      saved_(position),
      settled_(position) {
  ring_.open(file_.journal(), position);
}

ledger::Ledger& Session::prepared(std::vector<journal::Event> metadata) {
  host_memory_.read(true);
  std::ranges::copy(host_memory_.news(false), std::back_inserter(metadata));
  for (const std::uint32_t window : {run_window, step_window})
    metadata.push_back({monotonic_ns(), host_memory_.take_resident_high(), {window, journal::Kind::begin_window}});
  ledger().prepare({metadata.data(), 0, metadata.size()});
  return ledger();
}

Ended Session::take_ended(ledger::WindowTally& windows) const {
  return {file_.identity().rank, file_.identity().world_size, windows.metrics(), windows.store().discards,
          windows.take_ended()};
}

ledger::Ledger& Session::ledger() { return ledger_ ? *ledger_ : ledger_.emplace(file_.read()); }

void Session::drop_ledger() {
  ledger_.reset();
  settled_ = saved_;
}

void Session::settle(std::uint64_t end) {
  if (end <= settled_) return;
  ledger().settle(ring_.read(settled_, end), Cut::journal_full);
  settled_ = end;
  warn_of_narrowing();
}

void Session::warn_of_narrowing() {
  if (!ledger().narrowed().empty() && !std::exchange(warned_of_narrowing_, true)) warn(ledger().narrowed());
}

void Session::make_room() {
  if (!ring_.is_full()) return;
  beat(false);
  const std::uint64_t head = ring_.head();
  const auto kind_before = [&](std::uint64_t end) { return ring_.read(end - 1, end)[end - 1].stamp.kind; };
  // Without a ledger, ends of steps were passed over.
  for (std::uint64_t end = ledger_ ? settled_ : head; end > settled_; --end) {
    if (kind_before(end) == journal::Kind::end_step) settle(end);
  }
  if (settled_ == saved_) settle(best_cut(ring_.read(head - (head - settled_) / 2, head)));
  save(may_publish());
}

void Session::end_step(std::uint64_t end, Ended* ended) try {
  file_.check_not_deleted();
  if (!ledger_) return;
  settle(end);
  if (ended != nullptr) *ended = take_ended(ledger().windows());
  ledger().windows().forget_ended();
  warn_of_pressure();
  note_new_leak();
  warn_of_leaks(false);
  if (may_publish()) save(true);
} catch (const std::bad_alloc&) {
  drop_ledger();
}

/// Once a second on average, so that thousands of ranks do not load a shared file system; but 32 times in a burst.
bool Session::may_publish() {
  if (file_.has_journal()) return false;
  const auto now = std::chrono::steady_clock::now();
  if (published_until_ >= now + std::chrono::seconds(32)) return false;
  published_until_ = std::max(published_until_, now) + std::chrono::seconds(1);
  return true;
}

void Session::save(bool publish) {
  file_.write(ledger(), ring_.committed(saved_, settled_), publish);
  saved_ = settled_;
  ring_.recycle(settled_);
}

void Session::note_new_leak() {
  const ledger::Tally& tally = ledger().tally();
  new_leak_.reset();
  for (const ledger::SpaceTally& space : tally.spaces()) {
    const ledger::Trends& trends = space.progress().trends;
    if (trends.found_step != tally.steps()) continue;
    new_leak_ = new_leak_.value_or(0);
    if (space.progress().id != host_space) continue;
    for (const Leak& leak : trends.leaks(tally.steps(), space.figures()))
      *new_leak_ += leak.layer.empty() ? leak.bytes : 0;
  }
}

void Session::warn_of_leaks(bool at_stop) {
  const ledger::Tally& tally = ledger().tally();
  const auto is_alarming = [](const ledger::SpaceTally& space) { return !space.progress().trends.alarming.empty(); };
  if (warned_of_leak_ || (!at_stop && std::ranges::none_of(tally.spaces(), is_alarming))) return;
  std::size_t count = 0;
  Bytes fastest = 0;
  std::string words;
  for (const ledger::SpaceTally& space : tally.spaces()) {
    if (!at_stop && !is_alarming(space)) continue;
    const std::vector<Leak> leaks = space.progress().trends.leaks(tally.steps(), space.figures());
    const std::vector<model::WholeLeak> wholes = model::whole_leaks(leaks, tally.clues());
    count += wholes.size();
    if (wholes.empty() || wholes.front().sum.bytes_per_step <= fastest) continue;
    fastest = wholes.front().sum.bytes_per_step;
    const auto outlook =
        model::outlook_of(space.figures().limits, [&](const Limit& /*any*/) { return model::bytes_per_step(leaks); });
    words = space.figures().name + " memory: " + model::describe_leak(wholes.front(), outlook);
  }
  if (count == 0) return;
  warned_of_leak_ = true;
  const profile::Identity& identity = file_.identity();
  warn("a possible leak" + (identity.world_size > 1 ? " on rank " + std::to_string(identity.rank) : "") + ", in " +
       words + (count > 1 ? " The report has " + std::to_string(count - 1) + " more." : ""));
}

void Session::warn_of_pressure() {
  if (warned_of_pressure_) return;
  const ledger::Tally& tally = ledger().tally();
  for (const ledger::SpaceTally& space : tally.spaces()) {
    const double retries = count_of(tally.windows(), space, MemoryMetric::retries),
                 failures = count_of(tally.windows(), space, MemoryMetric::failures);
    if (retries + failures <= 0) continue;
    warned_of_pressure_ = true;
    warn(space.figures().name + " memory ran short by step " + std::to_string(tally.steps()) + ". Rank " +
         std::to_string(file_.identity().rank) + " had " + model::describe_pressure(retries, failures) + ".");
  }
}

bool Session::cancel_free(std::uint8_t space, std::uint64_t address) {
  const journal::Events events = ring_.read(settled_, ring_.head());
  for (std::uint64_t position = events.end; position-- > events.begin;) {
    const journal::Event& event = events[position];
    const bool frees =
        event.stamp.kind == journal::Kind::system_free || event.stamp.kind == journal::Kind::system_unmap;
    if (frees && event.address == address && event.stamp.space == space) {
      ring_.cancel(position);
      return true;
    }
  }
  return false;
}

ledger::Ledger Session::settled_copy() {
  ledger::Ledger copy = ledger_ ? *ledger_ : ledger::Ledger(file_.read());
  copy.settle(ring_.read(settled_, ring_.head()), Cut::end);
  return copy;
}

void Session::with_settled(absl::FunctionRef<void(ledger::Ledger&)> work) {
  std::optional<ledger::Ledger> copy;
  work(ring_.head() == settled_ ? ledger() : copy.emplace(settled_copy()));
}

ledger::SavedState Session::summary(bool with_steps) {
  ledger::SavedState state;
  with_settled([&](ledger::Ledger& now) {
    state.figures = identified(now.figures());
    if (with_steps) state.steps = now.kept_steps();
  });
  return state;
}

Ended Session::ended_so_far() { return take_ended(settled_copy().windows()); }

std::optional<ledger::SavedState> Session::finish(std::uint64_t end, Ended& ended) try {
  ledger().settle(ring_.read(settled_, end), Cut::end);
  warn_of_narrowing();
  warn_of_leaks(true);
  ledger::WindowTally windows = ledger().tally().windows_so_far();
  windows.end(run_window, ledger().tally().steps());
  ended = take_ended(windows);
  ledger::SavedState state = ledger().state();
  ledger::SavedState summary{identified(state.figures), state.steps, std::nullopt};
  file_.finish(std::move(state));
  return summary;
} catch (const std::bad_alloc&) {
  drop_ledger();
  return std::nullopt;
}

RankFigures Session::identified(RankFigures figures) const {
  figures.rank = file_.identity().rank;
  figures.world_size = file_.identity().world_size;
  profile::decide(figures);
  return figures;
}

}  // namespace layermem::recorder
