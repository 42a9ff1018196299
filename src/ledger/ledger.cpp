#include "ledger/ledger.hpp"

#include "journal/metadata.hpp"

#include <algorithm>
#include <utility>

namespace layermem::ledger {
namespace {

using journal::Event;
using journal::Kind;

constexpr std::uint64_t lookahead = 16;  // events, which is about one cache miss
constexpr std::size_t most_metadata_bytes = 1U << 16U;
/// With more blocks than this, a kept step starts from each layer's sums, so that a profile's size stays bounded.
constexpr std::size_t most_kept_blocks = 100'000;

bool has_end_of_step(journal::Events events) {
  if (events[events.end - 1].stamp.kind == Kind::end_step) return true;  // as always in a running job
  for (std::uint64_t position = events.begin; position < events.end; ++position) {
    if (events[position].stamp.kind == Kind::end_step) return true;
  }
  return false;
}

std::vector<Change> sums_by_layer(const Tally& tally) {
  std::vector<Change> sums;
  for (const SpaceTally& space : tally.spaces()) {
    for (LayerId layer = 0; layer < tally.layer_count(); ++layer) {
      for (const Role role : roles) {
        const Bytes bytes = space.figures().layers[layer].live[role];
        if (bytes != 0) sums.push_back({.bytes = bytes, .layer = layer, .space = space.progress().id, .role = role});
      }
    }
  }
  return sums;
}

std::string too_many_blocks(std::uint64_t most) {
  return "more than " + std::to_string(most) +
         " blocks were live; further ones under 1 MiB are left out, so the figures are too low. Raise --min-block or "
         "LAYERMEM_MAX_BLOCKS";
}

Progress& progress_of(SavedState& state) {
  if (!state.progress) throw Error("a state that cannot be continued");
  return *state.progress;
}

}  // namespace

Ledger::Ledger(SavedState state)
    : tally_(std::move(state.figures), std::move(progress_of(state).tally)),
      blocks_(progress_of(state).blocks, state.parts, tally_.layer_count(), tally_.rank().quality),
      kept_(std::move(state.steps)),
      metadata_(std::move(progress_of(state).metadata)),
      split_(progress_of(state).split),
      spaces_with_framework_(std::move(progress_of(state).spaces_with_framework)),
      failing_thread_(progress_of(state).failing_thread),
      refused_(progress_of(state).refused) {
  if (blocks_.calls().slots().size() != tally_.store().calls.size()) throw Error("two different lists of calls");
  std::vector<Event> turn;
  for (StoredEvents& some : state.turns) {
    std::ranges::copy(std::exchange(some.events, {}), std::back_inserter(turn));
    if (!some.ends_turn) continue;
    settle({turn.data(), 0, turn.size()}, Cut::journal_full);
    windows().forget_ended();
    turn.clear();
  }
}

void Ledger::settle(journal::Events events, Cut cut) {
  take(events);
  if (closed_) return;
  blocks_.leave_undecided();
  close_batch();
  if (cut == Cut::journal_full) {
    if (!std::exchange(split_, true)) ++blocks_.quality().split_steps;
  } else if (!split_ && (tally_.step() == 1 || has_peak(tally_.step()) || tally_.rank().state != State::finished ||
                         tally_.rank().ending)) {
    keep_step(tally_.step());
  }
}

void Ledger::prepare(journal::Events metadata) {
  take(metadata);
  if (!closed_) close_batch();
}

RankFigures Ledger::figures() const {
  RankFigures figures = tally_.figures();
  figures.quality = blocks_.quality();
  return figures;
}

const std::vector<KeptStep>& Ledger::kept_steps() {
  keep_latest_step();
  return kept_;
}

SavedState Ledger::state() {
  SavedState state{figures(), kept_steps(), std::nullopt};
  if (state.figures.state != State::finished) {
    state.progress = {blocks_.store(),        tally_.store(),  metadata_, split_,
                      spaces_with_framework_, failing_thread_, refused_};
  }
  return state;
}

void Ledger::take(journal::Events events) {
  while (events.begin < events.end && tally_.rank().state != State::finished) {
    if (closed_) {
      if (latest_is_unpacked_ && !has_end_of_step(events)) keep_latest_step();
      begin_batch();
    }
    events.begin = take_common(events);
    if (events.begin == events.end) break;
    const Event& event = events[events.begin++];
    if (!take(event, events)) ++blocks_.quality().dropped_events;
  }
}

/// Takes the blocks and calls that `events` starts with, and returns the position after them.
[[gnu::flatten]] std::uint64_t Ledger::take_common(journal::Events events) {
  while (events.begin < events.end) {
    const Event& event = events[events.begin];
    prefetch_after(&event);
    const Kind kind = event.stamp.kind;
    if (Kind::alloc <= kind && kind <= Kind::system_free) {
      events.begin = take_blocks(events);
      continue;
    }
    if (kind == Kind::exit) {
      blocks_.exit(event.stamp.subject, event.address);
    } else if (kind != Kind::enter) {
      break;
    } else if (!take_enter(event)) {
      ++blocks_.quality().dropped_events;
    }
    ++events.begin;
  }
  return events.begin;
}

bool Ledger::take_enter(const Event& event) {
  const ThreadId thread = event.stamp.subject;
  if (failing_thread_ && (*failing_thread_ == thread || *failing_thread_ == 0)) [[unlikely]] {
    failing_thread_.reset();
    refused_.reset();
    blocks_.changes().add({.kind = Change::retry});
  }
  // A call of an unknown layer or phase is still opened, so that its exit is balanced.
  const Phase phase{event.stamp.detail};
  const bool known = event.bytes < tally_.layer_count() && is_known(phase);
  const bool opened =
      blocks_.enter(thread, event.address, known ? static_cast<LayerId>(event.bytes) : 0, known ? phase : Phase::setup);
  if (!opened && !std::exchange(had_too_many_calls_, true)) {
    narrow("65,535 calls were open at once; deeper ones are charged to the innermost of those");
  }
  return known && opened;
}

/// Takes the allocations and frees that `events` starts with, and returns the position after them. They are nearly all
/// events, so they have a loop of their own, which loads each address's slot ahead of time.
[[gnu::noinline]] std::uint64_t Ledger::take_blocks(journal::Events events) {
  const journal::Stamp first = events[events.begin].stamp;
  const bool system = first.kind == Kind::system_alloc || first.kind == Kind::system_free;
  if (!system && first_framework_in(first.space)) tally_.add_source(first.space, "api", 0);
  const Kind alloc = system ? Kind::system_alloc : Kind::alloc, free = system ? Kind::system_free : Kind::free;
  const BlockTable::Table table = blocks_.table(first.space, system ? AllocatorKind::system : AllocatorKind::framework);

  std::uint64_t position = events.begin;
  for (; position < events.end; ++position) {
    const Event& event = events[position];
    prefetch_after(&event);
    table.parts.prefetch(events[std::min(position + lookahead, events.end - 1)].address);
    if (event.stamp.space != table.space) break;
    if (event.stamp.kind == free) {
      blocks_.free(table, event.address);
    } else if (event.stamp.kind != alloc) {
      break;
    } else if (!blocks_.has_room(table, event.bytes)) [[unlikely]] {
      ++blocks_.quality().dropped_events;
      if (!std::exchange(had_too_many_blocks_, true)) narrow(too_many_blocks(blocks_.most_blocks()));
    } else if (event.address != 0 && is_sound(event.address, event.bytes)) [[likely]] {
      blocks_.allocate(table, {event.address, event.address + event.bytes}, owner_of(event));
    } else {
      ++blocks_.quality().dropped_events;
    }
  }
  return position;
}

bool Ledger::first_framework_in(SpaceId space) {
  if (std::ranges::count(spaces_with_framework_, space) != 0) return false;
  spaces_with_framework_.push_back(space);
  return true;
}

/// Returns false for an event that makes no sense. Arguments are checked here, and not by the hooks, so that the same
/// checks protect the reader of a damaged journal.
bool Ledger::take(const Event& event, journal::Events later) {
  const auto [subject, kind, space, detail, check] = event.stamp;
  const bool sound = is_sound(event.address, event.bytes);
  const Range range{event.address, event.address + event.bytes};
  const auto amount = static_cast<Bytes>(std::min<std::uint64_t>(event.bytes, std::numeric_limits<Bytes>::max()));

  switch (kind) {
    case Kind::system_unmap:
      if (sound) blocks_.unmap(space, range);
      return sound;
    case Kind::segment_alloc:
      if (sound) blocks_.add_segment(space, range);
      return sound;
    case Kind::segment_free:
      if (sound) blocks_.remove_segment(space, range);
      return sound;
    case Kind::declare:
      if (!sound || subject >= tally_.layer_count() || Role{detail} >= Role::undecided) return false;
      blocks_.declare(space, range, subject, Role{detail});
      return true;
    case Kind::end_thread:
      blocks_.end_thread(subject);
      return true;
    case Kind::end_step:
      end_step(event);
      return true;
    case Kind::measure:
      return take_measure(event);
    case Kind::begin_window:
    case Kind::end_window:
      if (!windows().has_window(subject)) return false;
      blocks_.changes().add(edge_of(event, kind == Kind::begin_window ? Change::begin_window : Change::end_window));
      return true;
    case Kind::failure:
      take_failure(event, amount, later);
      return true;
    case Kind::charge:
      if (event.bytes <= largest_block) take_charge(event, amount);
      return event.bytes <= largest_block;
    case Kind::limit:
      if (!is_known(LimitKind{detail}) || std::max(event.address, event.bytes) > largest_block) return false;
      blocks_.changes().add({.block = payloads_.limits.size(), .space = space, .kind = Change::limit});
      payloads_.limits.push_back({LimitKind{detail}, subject, amount, static_cast<Bytes>(event.address)});
      return true;
    case Kind::most_charged:
      if (event.bytes <= largest_block) tally_.raise_charged(space, amount);
      return event.bytes <= largest_block;
    case Kind::exit_status:
      tally_.rank().ending = Ending{.time_ns = amount, .witnessed = true, .exit_status = detail};
      return true;
    case Kind::system_move:
      return blocks_.move(space, event.address, event.bytes);
    case Kind::text:
      if (metadata_.size() >= most_metadata_bytes) return false;
      metadata_.append(reinterpret_cast<const char*>(&event), journal::text_bytes);
      return true;
    case Kind::metadata:
      return take_metadata(event);
    case Kind::stop:
      if (!tally_.rank().ending) blocks_.end_all_threads();  // an exit with an error keeps the call that it came from
      blocks_.changes().add(edge_of(event, Change::stop));
      tally_.rank().state = State::finished;
      return true;
    case Kind::lost:
      blocks_.quality().dropped_events += subject;
      narrow("a thread was stopped inside layermem, or jumped out of it, so events were lost and figures may be wrong");
      return true;
    case Kind::nothing:
      return true;
    case Kind::enter:  // these six go to take_common
    case Kind::exit:
    case Kind::system_alloc:
    case Kind::system_free:
    case Kind::alloc:
    case Kind::free:
    case Kind::dropped:
      break;
  }
  return false;
}

void Ledger::begin_batch() {
  blocks_.changes().restart();
  payloads_.texts.clear();
  payloads_.charges.clear();
  payloads_.limits.clear();
  payloads_.failures.clear();
  closed_ = latest_is_unpacked_ = false;
}

void Ledger::close_batch() {
  start_of_batch_ = tally_.calls_and_segments();
  blocks_.changes().close();
  blocks_.changes().for_each_span(
      [&](std::span<const Change> changes) { tally_.apply(changes, payloads_, blocks_.quality()); });
  closed_ = true;
}

void Ledger::end_step(const Event& event) {
  refused_.reset();
  blocks_.end_step();
  close_batch();
  tally_.end_step(edge_of(event, Change::stop));
  const std::uint64_t step = tally_.rank().steps;
  latest_is_unpacked_ = !std::exchange(split_, false);
  if (step == 1 || has_peak(step)) keep_latest_step();
}

bool Ledger::has_peak(std::uint64_t step) const {
  return std::ranges::any_of(tally_.spaces(), [&](const SpaceTally& space) {
    const std::optional<Moment>& peak_at = space.figures().peak_at;
    return peak_at && peak_at->step == step;
  });
}

void Ledger::keep_latest_step() {
  if (std::exchange(latest_is_unpacked_, false)) keep_step(tally_.rank().steps);
}

/// Keeps the batch that was closed last, which must be all of `step` so far.
void Ledger::keep_step(std::uint64_t step) {
  std::erase_if(kept_, [&](const KeptStep& kept) {
    return kept.number != 1 && kept.number != tally_.rank().steps && !has_peak(kept.number);
  });
  const bool by_block = blocks_.part_count() <= most_kept_blocks;
  ChangePacker start, changes;
  start.add(holdings_before(blocks_.changes(), by_block ? blocks_.holdings() : sums_by_layer(tally_), by_block));
  start.add(start_of_batch_);
  blocks_.changes().for_each_span([&](std::span<const Change> span) { changes.add(span); });
  kept_.push_back({step, start.take(), changes.take()});
}

}  // namespace layermem::ledger
