#include "plan/blocks.hpp"

#include "analysis/one_offs.hpp"
#include "analysis/step_trace.hpp"
#include "model/space.hpp"
#include "plan/allocator_replay.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace layermem::planning {
namespace {

using analysis::StepTrace, ledger::Change;

/// Those that are made and freed within one thinned stretch. They are only a sample, which another run does not share.
std::vector<bool> sampled_blocks(const StepTrace& trace) {
  std::vector<bool> is_sampled(trace.blocks.size());
  for (const StepTrace::Thinned& stretch : trace.thinned) {
    absl::flat_hash_map<std::size_t, Bytes> held;
    for (std::size_t i = trace.instants[stretch.first].end; i < trace.instants[stretch.end - 1].end; ++i) {
      const StepTrace::Event& event = trace.events[i];
      if (event.kind == Change::use) is_sampled[event.block] = (held[event.block] += event.bytes) == 0;
    }
  }
  return is_sampled;
}

/// Of the activations that are made inside a thinned stretch and freed outside all, or the other way round.
Bytes torn_bytes(const StepTrace& trace, std::optional<SpaceId> space) {
  std::vector<int> ends(trace.blocks.size());
  for (const StepTrace::Thinned& stretch : trace.thinned) {
    for (std::size_t i = trace.instants[stretch.first].end; i < trace.instants[stretch.end - 1].end; ++i) {
      if (trace.events[i].kind == Change::use && trace.events[i].space == space) ++ends[trace.events[i].block];
    }
  }
  Bytes bytes = 0;
  for (std::size_t i = 0; i < ends.size(); ++i) {
    if (ends[i] == 1 && trace.blocks[i].role == Role::activation) bytes += trace.blocks[i].bytes;
  }
  return bytes;
}

void add_thinned_edges(const StepTrace& trace, std::vector<double>& edges) {
  std::uint64_t all = trace.instants.size(), left_out = 0;
  for (const StepTrace::Thinned& stretch : trace.thinned) all += stretch.left_out;
  for (const StepTrace::Thinned& stretch : trace.thinned) {
    edges.push_back(static_cast<double>(stretch.first + left_out) / static_cast<double>(all));
    left_out += stretch.left_out;
    edges.push_back(static_cast<double>(stretch.end + left_out) / static_cast<double>(all));
  }
}

/// Of the instants, only the first still holds afterwards.
void make_state_older(StepTrace& trace) {
  const auto is_state = [&](const StepTrace::Event& event) {
    return event.kind == Change::use && event.bytes > 0 && trace.blocks[event.block].role == Role::optimizer_state &&
           trace.blocks[event.block].outlives_step;
  };
  std::size_t& older = trace.instants.front().end;
  std::vector<std::size_t> later(trace.events.size() + 1);  // how many of them come from each event on
  for (std::size_t i = trace.events.size(); i-- > older;) later[i] = later[i + 1] + (is_state(trace.events[i]) ? 1 : 0);
  for (StepTrace::Link& link : trace.links) link.event += later[link.event];
  const std::span rest = std::span(trace.events).subspan(older);
  std::ranges::stable_partition(rest, is_state);
  for (StepTrace::Event& event : rest.first(later[older])) event.call = 0;
  older += later[older];
}

/// Ends the step with its last failed request, as a block. Of the instants, only the first still holds afterwards.
void grant_last_failure(StepTrace& trace, StepLayout& layout, std::optional<SpaceId> space) {
  const auto failure = std::find_if(trace.events.rbegin(), trace.events.rend(), [&](const StepTrace::Event& event) {
    return event.kind == Change::failure && event.space == space && event.bytes > 0;
  });
  if (failure == trace.events.rend()) return;
  const auto latest = std::find_if(failure, trace.events.rend(), [&](const StepTrace::Event& event) {
    return event.kind == Change::use && event.space == space && event.bytes > 0;
  });
  const std::uint32_t stream = latest == trace.events.rend() ? 0 : layout.blocks[latest->block].stream;
  layout.blocks.push_back({.kind = Placement::served, .stream = stream, .was_refused = true});
  *failure = {Change::use, failure->space, std::min(failure->bytes, Bytes{1} << 48U), failure->call,
              trace.blocks.size()};
  trace.blocks.push_back({failure->bytes, trace.calls[failure->call].layer, Role::undecided});
  trace.events.erase(failure.base(), trace.events.end());
}

class BlockReader {
 public:
  explicit BlockReader(const SpaceFigures& space, const Failure* fatal = nullptr)
      : space_(space),
        id_(model::Space::of(space.name).id()),
        room_(room_in(space, fatal).least()),
        by_layer_(space.layers.size()) {
    read_.layer_highs = read_.activation_highs = activations_by_layer_ = by_layer_;
  }

  Blocks take() { return std::move(read_); }

  void read(const ledger::KeptStep& step, const ledger::KeptStep& last, bool as_later, bool ends_in_failure = false) {
    StepTrace trace = analysis::trace_of(step, space_.layers.size());
    StepLayout layout = layout_of(trace, id_.value_or(host_space));
    const std::vector<analysis::OneOff> one_offs = drop_trials(trace, step, last);
    if (as_later && trace.thinned.empty()) make_state_older(trace);
    const std::vector<bool> empties = emptyings_in(trace, id_.value_or(host_space), room_);
    std::vector<bool> is_sampled = sampled_blocks(trace);
    const Bytes torn = torn_bytes(trace, id_);
    if (ends_in_failure) grant_last_failure(trace, layout, id_);
    is_sampled.resize(trace.blocks.size());
    let_go();
    const double seconds = static_cast<double>(step.ended_ns - std::min(step.began_ns, step.ended_ns)) / 1e9;
    StepFacts facts{read_.events.size(),    seconds, false, std::make_shared<SiteTable>(step.sites), step.number, true,
                    std::move(layout.older)};
    read_.peaks.push_back(0);
    read_.most_activations.push_back(0);
    std::vector<std::size_t> ours(trace.blocks.size(), no_block);
    add_thinned_edges(trace, read_.thinned_edges);
    auto link = trace.links.begin();
    for (std::size_t i = 0; i < trace.events.size(); ++i) {
      for (; link != trace.links.end() && link->event <= i; ++link) {
        read_.events.push_back(
            {Change::of_link(link->how, trace.calls[link->call].slot), link->block ? ours[*link->block] : no_block});
      }
      const StepTrace::Event& event = trace.events[i];
      const StepTrace::Call& call = trace.calls[event.call];
      if (event.kind == Change::enter) {
        open_.insert(call.slot);
        read_.events.push_back({Change::of_enter(call.slot, call.layer, call.phase.value_or(Phase{}),
                                                 trace.calls[call.parent].slot, read_.events.size(), call.began_ns)});
      } else if (event.kind == Change::exit) {
        open_.erase(call.slot);
        read_.events.push_back({Change::of_exit(call.slot, call.ended_ns)});
      } else if (event.kind == Change::use && event.space == id_ && !is_sampled[event.block]) {
        const StepTrace::Block& block = trace.blocks[event.block];
        if (event.bytes > 0)
          ours[event.block] = gain(block, layout.blocks[event.block], call, i < trace.instants.front().end);
        if (event.bytes < 0) shrink(ours[event.block], -event.bytes, call.slot);
      } else if (empties[i] && space_.allocator_settings) {
        read_.events.push_back({{.kind = Change::segment}});
      }
      if (i < trace.instants.front().end) facts.first_event = read_.events.size();
    }
    for (std::size_t i = 0; i < one_offs.size(); ++i) {
      if (one_offs[i] == analysis::OneOff::needed && ours[i] != no_block) read_.blocks[ours[i]].is_one_off = true;
    }
    read_.events.push_back({{.kind = Change::stop}});
    facts.has_torn_passes = torn > read_.peaks.back() / 100;
    read_.steps.push_back(std::move(facts));
  }

 private:
  struct Held {
    Group* group;
    Role role;
    Bytes bytes;
  };

  /// Their events stay in place, with no bytes. Returns what each block is, if it is step 1 on a GPU.
  std::vector<analysis::OneOff> drop_trials(StepTrace& trace, const ledger::KeptStep& first,
                                            const ledger::KeptStep& last) {
    if (first.number != 1 || !id_ || !model::is_device(space_.name)) return {};
    const StepTrace later = &last == &first ? StepTrace{} : analysis::trace_of(last, space_.layers.size());
    std::vector<analysis::OneOff> kinds = analysis::one_offs_in(
        {trace, first.sites}, &last == &first ? std::nullopt : std::optional(analysis::SitedTrace{later, last.sites}),
        *id_);
    for (StepTrace::Event& event : trace.events) {
      if (event.kind != Change::use || kinds[event.block] != analysis::OneOff::trial) continue;
      const LayerId layer = trace.blocks[event.block].layer;
      read_.layer_highs[layer] = space_.layers[layer].max_bytes;  // so it is not taken for another step's
      read_.lacks_trials = true;
      event.bytes = 0;
    }
    return kinds;
  }

  std::size_t gain(const StepTrace::Block& born, Placement placed, const StepTrace::Call& call, bool is_older) {
    const std::size_t block = read_.blocks.size(), event = read_.events.size();
    Group& group = read_.groups[{static_cast<int>(read_.peaks.size()) - 1, is_older, space_.layers[born.layer].name,
                                 call.phase, born.role}];
    group.blocks.push_back(block);
    ++group.count;
    group.live += born.bytes;
    if (group.live > group.high) {
      group.high = group.live;
      group.high_at = event;
      group.count_at_high = group.count;
    }
    placed.is_older |= is_older;
    read_.blocks.push_back({born.bytes, born.layer, event, SIZE_MAX, born.outlives_step, placed});
    held_.push_back({&group, born.role, born.bytes});
    add_use(Change::of_block(host_space, born.layer, born.role, born.bytes, event, call.slot, born.site), block);
    return block;
  }

  void shrink(std::size_t block, Bytes bytes, CallSlot call) {
    Held& held = held_[block];
    held.group->live -= bytes;
    held.bytes -= bytes;
    if (held.bytes == 0) {
      read_.blocks[block].freed = read_.events.size();
      --held.group->count;
    }
    add_use(Change::of_block(host_space, read_.blocks[block].layer, held.role, -bytes, read_.blocks[block].born, call),
            block);
  }

  void add_use(const Change& change, std::size_t block) {
    read_.events.push_back({change, block});
    read_.peaks.back() = std::max(read_.peaks.back(), used_ += change.bytes);
    Bytes& high = read_.layer_highs[change.layer()];
    high = std::max(high, by_layer_[change.layer()] += change.bytes);
    if (change.role != Role::activation) return;
    Bytes& activation_high = read_.activation_highs[change.layer()];
    activation_high = std::max(activation_high, activations_by_layer_[change.layer()] += change.bytes);
    read_.most_activations.back() = std::max(read_.most_activations.back(), activations_ += change.bytes);
  }

  void let_go() {
    for (const CallSlot slot : std::exchange(open_, {})) read_.events.push_back({Change::of_exit(slot)});
    for (std::size_t block = 0; block < held_.size(); ++block) {
      if (held_[block].bytes != 0) shrink(block, held_[block].bytes, no_call);
    }
  }

  const SpaceFigures& space_;
  std::optional<SpaceId> id_;
  Bytes room_;
  Blocks read_;
  std::vector<Bytes> by_layer_, activations_by_layer_;
  std::vector<Held> held_;  // by block
  std::set<CallSlot> open_;
  Bytes used_ = 0, activations_ = 0;
};

}  // namespace

Blocks blocks_of(const SpaceFigures& space, std::span<const ledger::KeptStep* const> steps, bool as_later) {
  BlockReader reader(space);
  for (const ledger::KeptStep* step : steps) reader.read(*step, *steps.back(), as_later);
  return reader.take();
}

Blocks blocks_of_every_step(const SpaceFigures& space, std::span<const ledger::KeptStep> steps, std::uint64_t whole,
                            const Failure* fatal) {
  if (fatal != nullptr && fatal->space != space.name) fatal = nullptr;
  BlockReader reader(space, fatal);
  const auto unfinished = std::ranges::upper_bound(steps, whole, {}, &ledger::KeptStep::number);
  const ledger::KeptStep& latest = unfinished == steps.begin() ? steps.front() : *std::prev(unfinished);
  for (const ledger::KeptStep& step : steps) reader.read(step, latest, false, fatal != nullptr && step.number > whole);
  if (fatal != nullptr && latest.number <= whole) reader.read(latest, latest, latest.number == 1);
  Blocks blocks = reader.take();
  for (StepFacts& facts : blocks.steps) facts.is_whole = facts.number <= whole;
  return blocks;
}

Bytes peak_to_replay(const SpaceFigures& space, const Blocks& blocks) {
  const bool may_be_trial = blocks.lacks_trials && space.peak_at && space.peak_at->step == 1;
  return may_be_trial ? analysis::steady_peak(space).value_or(0) : space.peak_bytes;
}

}  // namespace layermem::planning
