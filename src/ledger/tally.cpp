#include "ledger/tally.hpp"

#include "ledger/block_parts.hpp"
#include "ledger/failures.hpp"
#include "ledger/memory_metrics.hpp"
#include "model/layer_names.hpp"
#include "model/limits.hpp"
#include "model/space.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_tensors_of_a_layer = 1024, most_allocator_figures = 64, most_notices = 64, most_clues = 64;

bool fit_together(const RankFigures& figures, const StoredTally& stored) {
  const std::size_t layers = stored.parents.size(), slots = stored.calls.size();
  if (layers == 0 || slots == 0 || stored.spaces.empty() || stored.spaces.size() != figures.spaces.size()) return false;
  for (std::size_t id = 0; id < layers; ++id) {
    if (stored.parents[id] != 0 && stored.parents[id] >= id) return false;
  }
  using std::ranges::all_of;
  return (!stored.activities || stored.activities->is_sound(stored.spaces.size(), layers)) &&
         all_of(stored.calls, [&](const TalliedCall& call) { return call.layer < layers && call.parent < slots; }) &&
         all_of(stored.open, [&](CallSlot slot) { return slot < slots; }) &&
         all_of(stored.spaces,
                [&](const SpaceProgress& space) {
                  return space.calls.size() == slots && space.trends.is_sound(figures.steps, layers);
                }) &&
         all_of(figures.spaces, [&](const SpaceFigures& space) { return space.layers.size() == layers; });
}

}  // namespace

[[gnu::cold]] Tally::Tally() : parents_(1), calls_(1) {
  SpaceFigures host;
  host.name = model::host_name;
  host.layers.emplace_back().name = outside_layer;
  spaces_.emplace_back(std::move(host), SpaceProgress{.calls = {{}}}, parents_);
  places_[host_space] = 1;
  activities_.add_space();
}

[[gnu::cold]] Tally::Tally(RankFigures figures, StoredTally stored) {
  if (!fit_together(figures, stored)) throw Error("figures that do not fit their layers and calls");
  parents_ = std::move(stored.parents);
  calls_ = std::move(stored.calls);
  open_ = std::move(stored.open);
  granted_ = stored.granted;
  if (stored.activities) {
    activities_ = std::move(*stored.activities);
  } else {
    activities_.start_late(stored.spaces.size());
  }
  windows_ = WindowTally(figures, std::move(stored.windows));
  for (std::size_t i = 0; i < stored.spaces.size(); ++i) {
    places_[stored.spaces[i].id] = static_cast<std::uint16_t>(i + 1);
    spaces_.emplace_back(std::move(figures.spaces[i]), std::move(stored.spaces[i]), parents_);
  }
  figures.spaces.clear();
  figures.open_call.reset();
  rank_ = std::move(figures);
}

[[gnu::cold]] RankFigures Tally::figures() const {
  RankFigures figures = rank_;
  for (const SpaceTally& space : spaces_) figures.spaces.push_back(space.finished_figures(rank_.steps));
  windows_so_far().finish(figures, rank_.steps);
  activities_.finish(figures, rank_.state != State::finished || rank_.ending || is_failing());
  if (!open_.empty()) {
    set_moment(figures.open_call.emplace(), open_.back());
    figures.open_call->activity = activities_.now();
  }
  return figures;
}

[[gnu::cold]] StoredTally Tally::store() const {
  StoredTally stored{parents_, calls_, open_, {}, granted_, windows_.store(), activities_};
  for (const SpaceTally& space : spaces_) stored.spaces.push_back(space.progress());
  return stored;
}

[[gnu::cold]] bool Tally::define(const journal::LayerMetadata& layer) {
  if (layer.id < layer_count()) {
    for (SpaceTally& space : spaces_) space.figures().layers[layer.id].type = layer.type;
    return true;
  }
  if (layer.id != layer_count() || layer.parent >= layer.id) return false;
  parents_.push_back(layer.parent);
  for (SpaceTally& space : spaces_) space.add_layer(layer.name, layer.type, layer.parent);
  return true;
}

[[gnu::cold]] bool Tally::describe(SpaceId space, LayerId layer, TensorFigures tensor, std::optional<LayerId> owner) {
  if (layer >= layer_count()) return false;
  std::vector<LayerFigures>& layers = space_at(space).figures().layers;
  tensor.measured = owner.has_value();
  if (owner && *owner != layer) tensor.owner = layers[*owner].name;

  std::vector<TensorFigures>& tensors = layers[layer].tensors;
  const auto same = std::ranges::find_if(
      tensors, [&](const TensorFigures& other) { return other.name == tensor.name && other.role == tensor.role; });
  if (same == tensors.end()) {
    if (tensors.size() == most_tensors_of_a_layer) return false;
    tensors.push_back(std::move(tensor));
  } else if (same->bytes <= tensor.bytes) {
    *same = std::move(tensor);
  }
  return true;
}

bool Tally::raise(const journal::FigureMetadata& figure) {
  std::map<std::string, Bytes>& figures = space_at(figure.space).figures().allocator;
  if (figures.size() == most_allocator_figures && !figures.contains(figure.name)) return false;
  figures[figure.name] = std::max(figures[figure.name], figure.value);
  return true;
}

[[gnu::cold]] void Tally::add_source(SpaceId space, const std::string& name, Bytes min_block) {
  SpaceFigures& figures = space_at(space).figures();
  if (std::ranges::count(figures.sources, name) == 0) figures.sources.push_back(name);
  figures.min_block_bytes = std::max(figures.min_block_bytes, min_block);
}

[[gnu::cold]] bool Tally::add_framework(SpaceId space) {
  if (has_framework(space)) return false;
  spaces_with_framework_.push_back(space);
  return true;
}

[[gnu::cold]] bool Tally::add_notice(std::string text) {
  std::vector<std::string>& notices = rank_.adapter_notices;
  if (std::ranges::count(notices, text) != 0) return true;
  if (notices.size() >= most_notices) return false;
  notices.push_back(std::move(text));
  return true;
}

[[gnu::cold]] bool Tally::add_clue(journal::ClueMetadata metadata) {
  SpaceTally& space = space_at(metadata.space);
  Clue& clue = metadata.clue;
  clue.space = space.figures().name;
  const auto subject = [](const Clue& each) { return std::tie(each.topic, each.name, each.place, each.space); };
  std::vector<Clue>& clues = rank_.clues;
  const std::size_t place = std::ranges::find(clues, subject(clue), subject) - clues.begin();
  if (place >= most_clues || !is_sound(0, clue.bytes) || !is_sound(0, clue.used_bytes)) return false;
  if (place == clues.size()) clues.emplace_back();
  clues[place] = std::move(clue);
  for (const LayerId layer : metadata.layers) {
    if (layer < layer_count()) space.trends().clues[layer] = place + 1;
  }
  if (metadata.explains_untracked) space.trends().untracked_clue = place + 1;
  return true;
}

[[gnu::cold]] bool Tally::read_host_part(journal::HostPart part, int pid, Bytes bytes) {
  if (part != journal::HostPart::child) return spaces_.front().read_part(part, bytes, step());
  ledger::raise(rank_.children, {pid, bytes});
  return true;
}

void Tally::raise_charged(SpaceId space, Bytes bytes) {
  std::optional<Bytes>& most = space_at(space).figures().most_charged_bytes;
  most = std::max(bytes, most.value_or(0));
}

void Tally::apply(std::span<const Change> changes, const Payloads& payloads, Quality& quality) {
  while (!changes.empty()) {
    const Change& change = changes.front();
    changes = changes.subspan(change.kind == Change::use ? use(changes) : 1);
    switch (change.kind) {
      case Change::reserve:
        space_at(change.space).reserve(change.bytes);
        if (is_failing()) recover_if_granted(change);
        break;
      case Change::pool:
        space_at(change.space).pool(change.bytes);
        break;
      case Change::charge:
        space_at(change.space).charge(change.bytes, step(), payloads.charges.at(change.payload()));
        break;
      case Change::limit:
        update(space_at(change.space).figures().limits, payloads.limits.at(change.payload()));
        break;
      case Change::retry:
        recover();
        break;
      case Change::enter:
        enter(change);
        break;
      case Change::exit:
        exit(change.call);
        break;
      case Change::failure:
        fail(change, payloads);
        break;
      case Change::mark:
        for (SpaceTally& space : spaces_)
          quality.dropped_events += space.mark(payloads.texts.at(change.payload()), step()) ? 0 : 1;
        break;
      case Change::count:
        count(windows_, space_at(change.space), change.counted(), change.allocators_total());
        break;
      case Change::measure:
        windows_.advance(change.time());
        windows_.measure(change.metric(), change.value());
        break;
      case Change::unavailable:
        windows_.make_unavailable(change.metric(), payloads.texts.at(change.payload()));
        break;
      case Change::begin_window:
      case Change::end_window:
        if (!switch_window(change)) ++quality.unbalanced_calls;
        break;
      case Change::stop:
        pass_edge(change);
        windows_.end_users_windows(rank_.steps);
        break;
      case Change::no_backward:
        activities_.expect_no_backward();
        break;
      case Change::thinned:
      case Change::link:
      case Change::segment:
      case Change::use:
        break;
    }
  }
}

/// Applies the run that `changes` starts with, and returns its length.
std::size_t Tally::use(std::span<const Change> changes) {
  Change change = changes.front();
  const auto [count, sum, high] = run_of(changes);
  if (is_failing()) [[unlikely]] {
    for (const Change& each : changes.first(count)) recover_if_granted(each);
  }
  if (change.role == Role::activation && activities_.watches_frees()) activities_.see_frees(changes.first(count));
  for (const Bytes bytes : {high, sum - high}) {
    change.bytes = bytes;
    if (bytes == 0) continue;
    SpaceTally& space = space_at(change.space);
    if (space.use(change)) {
      std::optional<Moment>& peak_at = space.figures().peak_at;
      set_moment(peak_at ? *peak_at : peak_at.emplace(), change.call);
    }
    if (bytes < 0) continue;
    if (High& highest = activities_.high_in(places_[change.space] - 1); space.figures().live_bytes > highest.bytes) {
      const TalliedCall& call = calls_[change.call];
      highest = {space.figures().live_bytes, step(), call.layer,
                 change.call == no_call ? 0U : 1U + static_cast<unsigned>(call.phase)};
    }
  }
  return count;
}

void Tally::end_step(const Change& edge) {
  recover();
  activities_.end_step();
  ++rank_.steps;
  for (SpaceTally& space : spaces_) space.end_step(rank_.steps);
  // The events of formats 1 and 2 open no window.
  if (windows_.is_open(step_window))
    switch_window(Change::of_edge(Change::begin_window, step_window, edge.time(), edge.bytes));
}

std::vector<Change> Tally::calls_and_segments() const {
  std::vector<Change> changes;
  for (const SpaceTally& space : spaces_) {
    if (const std::optional<PoolFigures>& pools = space.figures().pools) {
      const SpaceId id = space.progress().id;
      changes.push_back(Change::of_segments(Change::reserve, id, pools->reserved_bytes));
      changes.push_back(Change::of_segments(Change::pool, id, pools->reserved_bytes - pools->cached_bytes));
    }
  }
  for (const CallSlot slot : open_) {
    const TalliedCall& call = calls_[slot];
    changes.push_back(Change::of_enter(slot, call.layer, call.phase, call.parent, 0, 0, call.thread));
  }
  return changes;
}

[[gnu::cold]] SpaceTally& Tally::add_space(SpaceId id) {
  SpaceFigures figures;
  figures.name = model::Space::of(id).name();
  for (const LayerFigures& known : spaces_.front().figures().layers) {
    LayerFigures& layer = figures.layers.emplace_back();
    layer.name = known.name;
    layer.type = known.type;
    for (const Phase phase : phases) layer.phases[phase].calls = known.phases[phase].calls;
  }
  spaces_.emplace_back(std::move(figures), SpaceProgress{.id = id, .calls = std::vector<CallTally>(calls_.size())},
                       parents_);
  places_[id] = static_cast<std::uint16_t>(spaces_.size());
  activities_.add_space();
  return spaces_.back();
}

void Tally::set_moment(Moment& moment, CallSlot slot) const {
  moment.step = step();
  moment.layer = layer_name(calls_[slot].layer);
  moment.phase = slot == no_call ? std::nullopt : std::optional(calls_[slot].phase);
}

[[gnu::flatten]] void Tally::enter(const Change& change) {
  const Phase phase = change.phase();
  if (change.call >= calls_.size()) calls_.resize(change.call + 1);
  calls_[change.call] = {change.layer(), phase, change.parent(), change.thread};
  if (phase == Phase::backward) {
    activities_.begin_backward(change, step(), spaces_);
  } else if (phase == Phase::forward) {
    // A region may lie around a whole loop, so a model within one counts as outermost.
    const Phase around = calls_[change.parent()].phase;
    const bool is_root = around == Phase::forward && parents_[change.layer()] == outside;
    if (is_root || around == Phase::setup || around == Phase::optimizer)
      activities_.begin_forward(change, step(), spaces_);
  }
  for (SpaceTally& space : spaces_) {
    ++space.figures().layers[change.layer()].phases[phase].calls;
    space.enter(change.call, open_);
  }
  open_.push_back(change.call);
}

[[gnu::flatten]] void Tally::exit(CallSlot slot) {
  const TalliedCall& call = calls_[slot];
  if (call.phase == Phase::backward) activities_.end_backward();
  for (SpaceTally& space : spaces_) {
    space.exit(slot, call.parent, open_, space.figures().layers[call.layer].phases[call.phase], rank_.steps == 0);
  }
  if (!open_.empty() && open_.back() == slot) [[likely]] {
    open_.pop_back();
  } else if (const auto found = std::find(open_.rbegin(), open_.rend(), slot); found != open_.rend()) {
    open_.erase(std::prev(found.base()));
  }
}

[[gnu::cold]] void Tally::fail(const Change& change, const Payloads& payloads) {
  SpaceTally& space = space_at(change.space);
  space.estimate_device_use(space.figures().limits);
  Failure failure = change.payload() < payloads.failures.size() ? payloads.failures[change.payload()] : Failure{};
  failure.bytes = change.bytes;
  set_moment(failure.at, change.call);
  failure.at.activity = activities_.now();
  explain(failure, space.figures());

  std::vector<Failure>& failures = rank_.failures;
  // Each allocator in a stack reports the same failure.
  const auto scene = [](const Failure& f) { return std::tie(f.space, f.bytes, f.live_bytes, f.at.layer, f.at.phase); };
  if (is_failing() && scene(failures.back()) == scene(failure)) failures.pop_back();
  if (failures.size() >= most_failures) failures.erase(failures.begin());
  failures.push_back(std::move(failure));
  granted_ = 0;
}

/// A program that is unwinding only exits calls. One that enters another, or ends its step, has gone on.
void Tally::recover() {
  for (Failure& failure : rank_.failures) failure.recovered = true;
}

/// So has one that gets the same size at a second try, a large part of it instead, or more than an error message takes.
void Tally::recover_if_granted(const Change& change) {
  constexpr Bytes mib = 1 << 20;
  const Failure& last = rank_.failures.back();
  if (change.bytes <= 0 || last.space != space_at(change.space).figures().name) return;
  granted_ += change.bytes;
  if (change.bytes == last.bytes && !last.recovered) count(windows_, space_at(change.space), MemoryMetric::retries);
  if (change.bytes == last.bytes || change.bytes >= std::max(last.bytes / 16, 4 * mib) || granted_ >= 32 * mib)
    recover();
}

// Windows

[[gnu::cold]] WindowTally Tally::windows_so_far() const {
  WindowTally windows = windows_;
  if (windows.is_open(run_window)) {
    for (const SpaceTally& space : spaces_) measure_memory(windows, space);
  }
  return windows;
}

void Tally::pass_edge(const Change& edge) {
  windows_.advance(edge.time());
  if (!windows_.is_open(run_window)) return;
  if (edge.bytes != 0) spaces_.front().raise_reserved(edge.bytes);
  for (SpaceTally& space : spaces_) {
    measure_memory(windows_, space);
    space.restart_highs(open_);
  }
}

/// False for the end of a window that is not open.
bool Tally::switch_window(const Change& edge) {
  if (edge.kind == Change::end_window && !windows_.is_open(edge.window())) return false;
  pass_edge(edge);
  windows_.end(edge.window(), rank_.steps);
  if (edge.kind == Change::begin_window) windows_.begin(edge.window());
  return true;
}

}  // namespace layermem::ledger
