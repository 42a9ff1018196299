#include "ledger/ledger.hpp"

#include "model/private_pools.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace layermem::ledger {
namespace {

using journal::Event;
using journal::Kind;

constexpr std::uint64_t lookahead = 16;  // events, which is about one cache miss

bool has_end_of_step(journal::Events events) {
  if (events[events.end - 1].stamp.kind == Kind::end_step) return true;  // as always in a running job
  for (std::uint64_t position = events.begin; position < events.end; ++position) {
    if (events[position].stamp.kind == Kind::end_step) return true;
  }
  return false;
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

[[gnu::cold]] Ledger::Ledger(RankFigures about, std::uint64_t most_blocks, std::uint64_t most_kept_changes)
    : blocks_(most_blocks), keeper_({}, {most_kept_changes}), births_{{{0, 1}}} {
  tally_.rank() = std::move(about);
}

[[gnu::cold]] Ledger::Ledger(SavedState state)
    : tally_(std::move(state.figures), std::move(progress_of(state).tally)),
      blocks_(progress_of(state).blocks, state.parts, tally_.layer_count(), tally_.rank().quality),
      keeper_(std::move(state.steps), std::move(progress_of(state).keeper)),
      metadata_(std::move(progress_of(state).metadata), std::move(progress_of(state).libraries)),
      sites_(std::move(progress_of(state).sites)),
      births_(std::move(progress_of(state).births)),
      split_(progress_of(state).split),
      failing_thread_(progress_of(state).failing_thread),
      refused_(progress_of(state).refused) {
  if (blocks_.calls().slots().size() != tally_.store().calls.size()) throw Error("two different lists of calls");
  for (const SpaceId space : progress_of(state).spaces_with_framework) tally_.add_framework(space);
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
  const bool has_news = !closed_;
  if (has_news) {
    blocks_.leave_undecided();
    close_batch();
  }
  const RankFigures& rank = tally_.rank();
  if (cut == Cut::journal_full) {
    if (!has_news) return;
    log_batch(false);
    if (!std::exchange(split_, true)) ++blocks_.quality().split_steps;
  } else if (StepKeeper::stays(tally_.step(), tally_) || rank.state != State::finished || rank.ending ||
             (!rank.failures.empty() && rank.failures.back().at.step == tally_.step())) {
    if (has_news) log_batch(true);
    keeper_.keep(tally_.step(), blocks_.now(), tally_, sites_);
  }
}

[[gnu::cold]] void Ledger::prepare(journal::Events metadata) {
  take(metadata);
  if (!closed_) close_batch();
  keeper_.begin_step(blocks_.now());
}

[[gnu::cold]] RankFigures Ledger::figures() {
  history_.list_peaks(lister(), tally_);
  RankFigures figures = tally_.figures();
  figures.quality = blocks_.quality();
  BlockHistory::list_live(lister(), figures);
  return figures;
}

const std::vector<KeptStep>& Ledger::kept_steps() {
  keep_latest_step();
  return keeper_.steps();
}

[[gnu::cold]] SavedState Ledger::state() {
  SavedState state = state_to_continue();
  BlockHistory::list_live(lister(), state.figures);
  return state;
}

[[gnu::cold]] SavedState Ledger::state_to_continue() {
  history_.list_peaks(lister(), tally_);
  if (births_.needs_pruning(blocks_.part_count() / 16)) births_.prune(blocks_);
  SavedState state{tally_.figures(), kept_steps(), std::nullopt};
  state.figures.quality = blocks_.quality();
  if (state.figures.state != State::finished) {
    state.progress = {blocks_.store(),
                      tally_.store(),
                      metadata_.pending(),
                      split_,
                      tally_.spaces_with_framework(),
                      failing_thread_,
                      refused_,
                      sites_,
                      births_,
                      keeper_.store(),
                      metadata_.libraries()};
  }
  return state;
}

std::uint64_t Ledger::bulk_bytes() const {
  constexpr std::uint64_t packed_change = 5, stored_layer = 100;
  return blocks_.part_count() * sizeof(StoredPart) + sites_.size() * sizeof(StoredSite) +
         keeper_.logged() * packed_change + tally_.layer_count() * tally_.spaces().size() * stored_layer;
}

[[gnu::cold]] void Ledger::for_each_block(bool only_leaked, BlockVisitor visit) {
  for (const SpaceTally& space : tally_.spaces()) {
    std::map<std::pair<std::string_view, std::optional<Role>>, std::uint64_t> first_steps;
    const std::vector<Leak> leaks = space.progress().trends.leaks(tally_.steps(), space.figures());
    for (const Leak& leak : leaks) first_steps[{leak.layer, leak.role}] = leak.first_step;
    blocks_.in(space.progress().id)
        .parts(AllocatorKind::framework)
        .for_each([&](Address address, const BlockPart& part) {
          if (part.is(BlockPart::hidden | BlockPart::interior)) return;
          const std::uint64_t step = births_.step_of(part.birth);
          const auto leak = first_steps.find({tally_.layer_name(part.layer), part.role});
          if (!only_leaked || (leak != first_steps.end() && step >= leak->second)) visit(address, part, step);
        });
  }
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

/// Takes the blocks, calls and links that `events` starts with, and returns the position after them.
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
      if (event.bytes != 0) blocks_.now() = event.bytes;
      blocks_.exit(ThreadId{event.stamp.subject}, event.address);
    } else if (kind != Kind::enter && kind != Kind::link) {
      break;
    } else if (!(kind == Kind::enter ? take_enter(event) : take_link(event))) {
      ++blocks_.quality().dropped_events;
    }
    ++events.begin;
  }
  return events.begin;
}

bool Ledger::take_enter(const Event& event) {
  const ThreadId thread{event.stamp.subject};
  if (failing_thread_ && (*failing_thread_ == thread || *failing_thread_ == 0)) [[unlikely]] {
    failing_thread_.reset();
    refused_.reset();
    blocks_.changes().add({.kind = Change::retry});
  }
  // A call of an unknown layer or phase is still opened, so that its exit is balanced.
  const Phase phase{event.stamp.detail};
  const std::uint64_t layer = journal::layer_of(event);
  const bool known = layer < tally_.layer_count() && is_known(phase);
  blocks_.now() = journal::time_of(event, blocks_.now());
  const bool opened =
      blocks_.enter(thread, event.address, known ? static_cast<LayerId>(layer) : outside, known ? phase : Phase::setup);
  if (!opened && !std::exchange(had_too_many_calls_, true)) {
    narrow("65,535 calls were open at once; deeper ones are charged to the innermost of those");
  }
  return known && opened;
}

/// Takes the allocations and frees that `events` starts with, and returns the position after them. They are nearly all
/// events, so they have a loop of their own, which loads each address's entry ahead of time.
[[gnu::noinline]] std::uint64_t Ledger::take_blocks(journal::Events events) {
  const journal::Stamp first = events[events.begin].stamp;
  const SpaceId space{first.space};
  const bool system = first.kind == Kind::system_alloc || first.kind == Kind::system_free;
  if (!system && tally_.add_framework(space)) tally_.add_source(space, "api", 0);
  const Kind alloc = system ? Kind::system_alloc : Kind::alloc, free = system ? Kind::system_free : Kind::free;
  const AllocatorKind allocator = system ? AllocatorKind::system : AllocatorKind::framework;
  SpaceBlocks blocks = blocks_.in(space);
  const BlockParts& parts = blocks.parts(allocator);

  std::uint64_t position = events.begin;
  for (; position < events.end; ++position) {
    const Event& event = events[position];
    prefetch_after(&event);
    parts.prefetch_bucket(events[std::min(position + 2 * lookahead, events.end - 1)].address);
    const Event& soon = events[std::min(position + lookahead, events.end - 1)];
    if (soon.stamp.kind == free) parts.prefetch_entry(soon.address);
    if (event.stamp.space != space) break;
    if (event.stamp.kind == free) {
      blocks.free(allocator, event.address);
      continue;
    }
    if (event.stamp.kind != alloc) break;
    const auto [bytes, site] = journal::request_of(event);
    if (!blocks_.has_room(parts, bytes)) [[unlikely]] {
      ++blocks_.quality().dropped_events;
      if (!std::exchange(had_too_many_blocks_, true)) narrow(too_many_blocks(blocks_.most_blocks()));
    } else if (event.address != 0 && is_sound(event.address, bytes)) [[likely]] {
      blocks.allocate(allocator, {event.address, event.address + bytes}, owner_of(event), site);
    } else {
      ++blocks_.quality().dropped_events;
    }
  }
  return position;
}

/// Returns false for an event that makes no sense. Arguments are checked here, and not by the hooks, so that the same
/// checks protect the reader of a damaged journal.
bool Ledger::take(const Event& event, journal::Events later) {
  const auto [subject, kind, space_byte, detail, check] = event.stamp;
  const SpaceId space{space_byte};
  const bool sound = is_sound(event.address, event.bytes);
  const Range range{event.address, event.address + event.bytes};
  const auto amount = static_cast<Bytes>(std::min<std::uint64_t>(event.bytes, std::numeric_limits<Bytes>::max()));

  switch (kind) {
    case Kind::system_unmap:
      if (sound) blocks_.in(space).unmap(range);
      return sound;
    case Kind::system_undo:
      blocks_.in(space).undo(event.address);
      return true;
    case Kind::segment_alloc:
      return take_segment(event);
    case Kind::pooled:
      if (sound) blocks_.in(space).reserve_below(range);
      return sound;
    case Kind::segment_free:
      if (sound) blocks_.in(space).remove_segment(range);
      return sound;
    case Kind::declare:
      if (!sound || subject >= tally_.layer_count() || !can_be_declared(Role{detail})) return false;
      blocks_.in(space).declare(range, LayerId{subject}, Role{detail});
      return true;
    case Kind::end_thread:
      blocks_.end_thread(ThreadId{subject});
      return true;
    case Kind::end_step:
      end_step(event);
      return true;
    case Kind::measure:
      return take_measure(event);
    case Kind::begin_window:
    case Kind::end_window:
      if (!windows().has_window(WindowId{subject})) return false;
      blocks_.changes().add(take_edge(event, kind == Kind::begin_window ? Change::begin_window : Change::end_window));
      return true;
    case Kind::failure:
      take_failure(event, later);
      return true;
    case Kind::charge:
      if (event.bytes <= largest_block) take_charge(event, amount);
      return event.bytes <= largest_block;
    case Kind::limit:
      if (!is_known(LimitKind{detail}) || std::max(event.address, event.bytes) > largest_block) return false;
      blocks_.changes().add(Change::of_payload(Change::limit, payloads_.limits.size(), space));
      payloads_.limits.push_back({LimitKind{detail}, subject, amount, static_cast<Bytes>(event.address)});
      return true;
    case Kind::most_charged:
      if (event.bytes <= largest_block) tally_.raise_charged(space, amount);
      return event.bytes <= largest_block;
    case Kind::host_part:
      return event.bytes <= largest_block &&
             tally_.read_host_part(journal::HostPart{detail}, static_cast<int>(subject), amount);
    case Kind::exit_status:
      tally_.rank().ending = Ending{.time_ns = amount, .witnessed = true, .exit_status = detail};
      return true;
    case Kind::system_move:
      return blocks_.in(space).move(event.address, event.bytes);
    case Kind::text:
      return metadata_.add_text(event);
    case Kind::metadata:
      return metadata_.finish(event, blocks_, tally_, payloads_, sites_);
    case Kind::library:
      return metadata_.add_library_text(event);
    case Kind::code_site:
      return metadata_.add_code_site(event, tally_, sites_);
    case Kind::stop:
      if (event.address != 0) blocks_.now() = event.address;
      if (!tally_.rank().ending) blocks_.end_all_threads();  // an exit with an error keeps the call that it came from
      blocks_.changes().add(take_edge(event, Change::stop));
      tally_.rank().state = State::finished;
      return true;
    case Kind::lost:
      blocks_.quality().dropped_events += subject;
      narrow("a thread was stopped inside layermem, or jumped out of it, so events were lost and figures may be wrong");
      return true;
    case Kind::shape:
      if (const BlockPart* part = blocks_.in(space).part_at(event.address)) births_.add_shape(*part, event);
      return true;
    case Kind::no_backward:
      blocks_.changes().add({.kind = Change::no_backward});
      return true;
    case Kind::nothing:
      return true;
    case Kind::enter:  // these seven go to take_common
    case Kind::link:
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

bool Ledger::take_segment(const Event& event) {
  const std::uint64_t bytes = journal::segment_bytes_of(event);
  if (!is_sound(event.address, bytes)) return false;
  const SpaceId space{event.stamp.space};
  const journal::SegmentUse use = journal::segment_use_of(event);
  blocks_.in(space).add_segment({event.address, event.address + bytes}, use);
  if (use.pool != 0) tally_.raise({space, private_pool_figure, blocks_.in(space).private_bytes()});
  return true;
}

bool Ledger::take_link(const Event& event) {
  const journal::Link how{event.stamp.detail};
  if (how > journal::Link::no_replay) return false;
  const BlockPart* part = event.address == 0 ? nullptr : blocks_.in(SpaceId{event.stamp.space}).part_at(event.address);
  const CallSlot call = blocks_.calls().owner(ThreadId{event.stamp.subject}, false);
  blocks_.changes().add(Change::of_link(how, call, part == nullptr ? 0 : part->birth));
  return true;
}

void Ledger::take_charge(const Event& event, Bytes bytes) {
  const SpaceId space{event.stamp.space};
  blocks_.changes().add(Change::of_payload(Change::charge, payloads_.charges.size(), space, bytes));
  auto& [reading, anonymous] = payloads_.charges.emplace_back();
  const journal::ChargeDetail detail{event.stamp.detail};
  const auto part = static_cast<Bytes>(std::min(event.address, event.bytes));
  if (detail == journal::ChargeDetail::cached_by_driver) reading.driver_cached_bytes = part;
  if (detail == journal::ChargeDetail::anonymous) anonymous = part;
  // The host has too many system blocks to sum in each step.
  if (space != host_space && tally_.has_framework(space) && tally_.source_count(space) > 1) {
    reading.outside_framework_bytes = blocks_.in(space).outside_framework();
  }
}

/// Explaining a failure visits every layer and every pooled block, so those that later ones will push out are skipped.
[[gnu::cold]] void Ledger::take_failure(const Event& event, journal::Events later) {
  const SpaceId space{event.stamp.space};
  const journal::Request request = journal::request_of(event);
  const auto bytes = static_cast<Bytes>(std::min<std::uint64_t>(request.bytes, std::numeric_limits<Bytes>::max()));
  // Each allocator in a stack reports the same failure.
  if (std::exchange(refused_, bytes) != bytes) blocks_.changes().add(Change::of_count(space, MemoryMetric::failures));
  failing_thread_ = ThreadId{event.stamp.subject};
  if (failures_to_come_ != 0) {
    --failures_to_come_;
  } else {
    for (; later.begin < later.end; ++later.begin) failures_to_come_ += later[later.begin].stamp.kind == Kind::failure;
  }
  if (failures_to_come_ >= 4 * most_failures) return;
  blocks_.changes().add(Change::of_payload(Change::failure, payloads_.failures.size(), space, bytes, owner_of(event)));
  const Hole hole = blocks_.in(space).largest_hole();
  Failure& failure = payloads_.failures.emplace_back();
  failure.largest_hole_bytes = hole.bytes;
  failure.private_pool_bytes = blocks_.in(space).private_bytes();
  failure.made = sites_.at(request.site);
  for (const BlockPart& pin : hole.pins) failure.pins.push_back({tally_.layer_name(pin.layer), pin.role, pin.bytes});
}

bool Ledger::take_measure(const Event& event) {
  const MetricId id{event.stamp.subject};
  const auto value = std::bit_cast<double>(event.bytes);
  const bool is_sound = id <= most_metrics && windows().has_metric(id) && std::abs(value) <= 1e30;
  if (is_sound) blocks_.changes().add(Change::of_measure(id, value, event.address));
  return is_sound;
}

Change Ledger::take_edge(const Event& event, Change::Kind kind) {
  if (event.address != 0) blocks_.now() = event.address;
  const auto resident = static_cast<Bytes>(std::min(event.bytes, largest_block));
  return Change::of_edge(kind, WindowId{event.stamp.subject}, event.address, resident);
}

[[gnu::cold]] void Ledger::narrow(const std::string& why) { tally_.add_notice(narrowed_ = why); }

void Ledger::begin_batch() {
  if (latest_is_unpacked_) keeper_.begin_step(latest_ended_ns_);
  blocks_.changes().restart();
  payloads_.texts.clear();
  payloads_.charges.clear();
  payloads_.limits.clear();
  payloads_.failures.clear();
  closed_ = latest_is_unpacked_ = false;
}

void Ledger::close_batch() {
  keeper_.remember_start(tally_);
  blocks_.changes().close();
  history_.before_batch(lister(), payloads_);
  blocks_.changes().for_each_span(
      [&](std::span<const Change> changes) { tally_.apply(changes, payloads_, blocks_.quality()); });
  history_.after_batch(lister(), tally_, births_);
  closed_ = true;
}

/// A state of an earlier format has no log of the step's earlier parts.
void Ledger::log_batch(bool is_last) {
  if (!split_ || keeper_.has_log()) keeper_.log(blocks_, tally_, is_last);
}

void Ledger::end_step(const Event& event) {
  refused_.reset();
  const Change edge = take_edge(event, Change::stop);
  blocks_.end_step();
  close_batch();
  tally_.end_step(edge);
  births_.steps.push_back({blocks_.changes().next(), tally_.step()});
  latest_ended_ns_ = blocks_.now();
  latest_is_unpacked_ = !std::exchange(split_, false) || keeper_.has_log();
  const bool is_outdone = event.stamp.detail == 1;  // only the reader of a whole trace can know that
  if (keeper_.has_log() || (!is_outdone && StepKeeper::stays(tally_.steps(), tally_))) keep_latest_step();
}

void Ledger::keep_latest_step() {
  if (!std::exchange(latest_is_unpacked_, false)) return;
  keeper_.log(blocks_, tally_, true);
  keeper_.keep(tally_.steps(), latest_ended_ns_, tally_, sites_);
  keeper_.begin_step(latest_ended_ns_);
}

}  // namespace layermem::ledger
