#include "plan/schedule.hpp"

#include "model/space.hpp"

#include <algorithm>

namespace layermem::planning {
namespace {

using ledger::Change;

constexpr Tick tick_of(std::size_t event) { return static_cast<Tick>(event + 1) << tick_shift; }

class ScheduleReader {
 public:
  ScheduleReader(Schedule& schedule, const Blocks& blocks, std::span<const Event> events)
      : schedule_(schedule), next_(blocks.blocks.size()), first_(blocks.blocks.size()), frees_(blocks.blocks.size()) {
    for (const auto& [change, block] : events) {
      if (change.kind == Change::use && change.bytes < 0) frees_[block].push_back(-change.bytes);
    }
  }

  void add(const Event& event, Tick tick) {
    const Change& change = event.change;
    if (change.call >= by_slot_.size()) by_slot_.resize(change.call + 1);
    schedule_.spare_slot = static_cast<CallSlot>(std::min<std::size_t>(by_slot_.size(), UINT16_MAX));
    if (change.kind == Change::link) return link(event, tick);
    if (change.kind == Change::use) return change.bytes > 0 ? gain(event, tick) : lose(event, tick);
    schedule_.edges.emplace_back(tick, change);
    if (change.kind == Change::enter) enter(change, tick);
    if (change.kind == Change::exit) exit(change, tick);
  }

 private:
  void gain(const Event& event, Tick tick) {
    const Change& change = event.change;
    first_[event.block] = next_[event.block] = schedule_.lives.size();
    Schedule::Life life{change.bytes, tick,        never,         change.layer(),
                        change.role,  event.block, change.site(), change.call};
    for (const Bytes part : frees_[event.block]) {
      schedule_.lives.emplace_back(life).bytes = part;
      life.bytes -= part;
    }
    if (life.bytes > 0) schedule_.lives.push_back(life);
  }

  void lose(const Event& event, Tick tick) {
    if (event.change.bytes == 0) return;
    Schedule::Life& life = schedule_.lives[next_[event.block]++];
    std::tie(life.freed, life.freed_in) = std::pair(tick, event.change.call);
    life.freed_during = open_.empty() ? 0 : open_.back();
  }

  void enter(const Change& change, Tick tick) {
    const std::size_t parent = change.parent() < by_slot_.size() ? by_slot_[change.parent()] : 0;
    open_.push_back(by_slot_[change.call] = schedule_.calls.size());
    Schedule::Call& call = schedule_.calls.emplace_back();
    std::tie(call.layer, call.phase, call.slot) = std::tuple(change.layer(), change.phase(), change.call);
    std::tie(call.parent, call.depth, call.entered) = std::tuple(parent, schedule_.calls[parent].depth + 1, tick);
    began_ns_.resize(schedule_.calls.size(), change.call_time());
    if (change.phase() == Phase::backward) schedule_.nodes.push_back({tick, open_.back()});
  }

  void exit(const Change& change, Tick tick) {
    const std::size_t call = std::exchange(by_slot_[change.call], 0);
    if (call == 0) return;
    schedule_.calls[call].exited = tick;
    if (began_ns_[call] != 0 && change.call_time() > began_ns_[call])
      schedule_.calls[call].seconds = static_cast<double>(change.call_time() - began_ns_[call]) / 1e9;
    open_.erase(std::prev(std::ranges::find(open_.rbegin(), open_.rend(), call).base()));
  }

  void link(const Event& event, Tick tick) {
    const std::size_t place = by_slot_[event.change.call];
    if (place == 0) return;
    if (event.change.how() == journal::Link::node) return schedule_.nodes.push_back({tick, place});
    Schedule::Call& call = schedule_.calls[place];
    if (event.change.how() == journal::Link::no_replay) {
      call.can_replay = false;
      schedule_.keeps_graph |= call.phase == Phase::backward;
      return;
    }
    const bool is_output = event.change.how() == journal::Link::output;
    call.has_outputs |= is_output;
    if (event.block == no_block) return;
    const std::vector<Schedule::Life>& lives = schedule_.lives;
    for (std::size_t life = first_[event.block]; life < lives.size() && lives[life].block == event.block; ++life) {
      if (lives[life].freed > tick) (is_output ? call.outputs : call.inputs).push_back(life);
    }
  }

  Schedule& schedule_;
  std::vector<std::size_t> next_, first_;             // by block: the life that is freed next, and its first
  std::vector<absl::InlinedVector<Bytes, 1>> frees_;  // by block
  std::vector<std::size_t> by_slot_, open_;           // calls
  std::vector<ledger::Time> began_ns_;                // by call
};

}  // namespace

std::pair<std::size_t, std::size_t> Schedule::born_in(Tick from, Tick to) const {
  const std::span all = std::span(lives).first(recorded);
  return {std::ranges::lower_bound(all, from, {}, &Life::born) - all.begin(),
          std::ranges::lower_bound(all, std::max(from, to), {}, &Life::born) - all.begin()};
}

std::span<const Schedule::Call> Schedule::entered_in(Tick from, Tick to) const {
  return {std::ranges::lower_bound(calls, from, {}, &Call::entered),
          std::ranges::lower_bound(calls, std::max(from, to), {}, &Call::entered)};
}

const Schedule::Node& Schedule::node_at(Tick tick) const {
  return *std::prev(std::ranges::upper_bound(nodes.begin() + 1, nodes.end(), tick, {}, &Node::tick));
}

const Schedule::Step& Schedule::step_at(Tick tick) const {
  return *std::ranges::lower_bound(steps.begin(), steps.end() - 1, tick, {}, &Step::ended);
}

Provenance Schedule::provenance_of(const Life& life) const { return step_at(life.born).sites->at(life.site); }

bool Schedule::has_torn_passes() const { return std::ranges::any_of(steps, &StepFacts::has_torn_passes); }

Bytes Schedule::checkpoint_bytes() const { return is_python && model::is_host(space) ? 5056 : 0; }

void Schedule::add_recomputation(LayerId layer, const Node& node, Tick end) {
  edges.emplace_back(node.tick + 1, Change::of_enter(spare_slot, layer, Phase::recompute, calls[node.call].slot));
  edges.emplace_back(end, Change::of_exit(spare_slot));
}

Schedule schedule_of(const Blocks& blocks, std::span<const Event> events, const SpaceFigures& space,
                     const RankFigures& rank) {
  Schedule schedule;
  ScheduleReader reader(schedule, blocks, events);
  for (std::size_t i = 0; i < events.size(); ++i) {
    reader.add(events[i], tick_of(i));
    if (events[i].change.kind != Change::stop) continue;
    const StepFacts& facts = blocks.steps[schedule.steps.size()];
    schedule.steps.push_back(
        {facts, schedule.steps.empty() ? 0 : schedule.steps.back().ended, tick_of(facts.first_event), tick_of(i)});
  }
  schedule.recorded = schedule.lives.size();
  for (const LayerFigures& layer : space.layers) schedule.layers.push_back({layer.name, layer.type});
  schedule.space = space.name;
  schedule.is_python = rank.versions.contains("python");
  std::tie(schedule.rank, schedule.world_size) = std::pair(rank.rank, rank.world_size);
  schedule.has_cache = std::ranges::count(rank.clues, "cache_in_training", &Clue::topic) != 0;
  const auto clue = std::ranges::find(rank.clues, "optimizer", &Clue::topic);
  if (clue != rank.clues.end()) schedule.optimizer = *clue;
  return schedule;
}

std::vector<Event> events_of(const Schedule& schedule) {
  enum Order : std::uint8_t { loss, edge, gain };
  std::vector<std::tuple<Tick, Order, std::size_t>> all;
  all.reserve(schedule.edges.size() + 2 * schedule.lives.size());
  for (std::size_t i = 0; i < schedule.edges.size(); ++i) all.emplace_back(schedule.edges[i].first, edge, i);
  for (std::size_t i = 0; const Schedule::Life& life : schedule.lives) {
    if (life.bytes != 0) all.emplace_back(life.born, gain, i);
    if (life.bytes != 0 && life.freed != never) all.emplace_back(life.freed, loss, i);
    ++i;
  }
  std::ranges::sort(all);
  std::vector<Event> events;
  events.reserve(all.size());
  std::vector<ledger::Position> births(schedule.lives.size());
  for (const auto& [tick, order, i] : all) {
    if (order == edge) {
      Change& change = events.emplace_back(schedule.edges[i].second).change;
      if (change.kind == Change::enter) change.operand = events.size();
      continue;
    }
    const Schedule::Life& life = schedule.lives[i];
    if (order == gain) births[i] = events.size() + 1;
    events.push_back({Change::of_block(host_space, life.layer, life.role, order == gain ? life.bytes : -life.bytes,
                                       births[i], order == gain ? life.made_in : life.freed_in, life.site),
                      life.block});
  }
  return events;
}

std::vector<std::pair<Tick, Bytes>> levels_of(const Schedule& schedule) {
  std::vector<std::pair<Tick, Bytes>> levels;
  levels.reserve(2 * schedule.lives.size());
  for (const Schedule::Life& life : schedule.lives) levels.emplace_back(life.born, life.bytes);
  for (const Schedule::Life& life : schedule.lives) levels.emplace_back(life.freed, -life.bytes);
  std::ranges::stable_sort(levels);
  for (Bytes level = 0; auto& [tick, bytes] : levels) bytes = level += bytes;
  return levels;
}

Bytes peak_of(const Schedule& schedule) {
  Bytes peak = 0;
  for (const auto& [tick, level] : levels_of(schedule)) peak = std::max(peak, level);
  return peak;
}

ledger::KeptStep kept_step_of(std::span<const Event> events, std::size_t step, const std::string& space,
                              const SiteTable& sites) {
  const SpaceId id = model::Space::of(space).id().value_or(host_space);
  std::vector<Change> start, changes;
  std::size_t ended = 0;
  for (auto [change, block] : events) {
    if (change.kind == Change::stop) ++ended;
    if (ended != step || change.kind > Change::exit) continue;
    if (change.kind == Change::use) std::tie(change.space, change.operand) = std::pair(id, change.birth() + 1);
    // What was left of the step before is let go first.
    const bool is_gain = change.kind == Change::use && change.bytes > 0;
    if (is_gain || change.kind == Change::enter || !start.empty() || !changes.empty())
      (is_gain && changes.empty() ? start : changes).push_back(change);
  }
  return {step + 1, ledger::pack(start), ledger::pack(changes), true, sites};
}

}  // namespace layermem::planning
