#include "analysis/step_trace.hpp"

#include "model/figure_fields.hpp"
#include "model/protobuf.hpp"

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>

#include <algorithm>

namespace layermem::analysis {
namespace {

using ledger::Change;

/// Formats 1 to 3 have five varints for each change.
std::vector<Change> unpack_format_3(const std::string& packed) try {
  std::vector<Change> changes;
  const char *at = packed.data(), *const end = at + packed.size();
  const auto next = [&] { return protobuf::read_varint(at, end); };
  ledger::Position birth = 0;
  while (at != end) {
    const std::uint64_t head = next(), layer = next(), call = next(), operand = next();
    Change change{.bytes = protobuf::decode_zigzag(next()),
                  .subject = static_cast<std::uint32_t>(layer),
                  .space = static_cast<SpaceId>(head >> 7U),
                  .call = static_cast<CallSlot>(call),
                  .kind = static_cast<Change::Kind>(head & 7U),
                  .role = static_cast<Role>(head >> 3U & 15U)};
    if (change.kind == Change::use) change.operand = birth += protobuf::decode_zigzag(operand);
    if (change.kind == Change::enter) {
      change = Change::of_enter(change.call, change.layer(), static_cast<Phase>(change.bytes),
                                static_cast<CallSlot>(operand));
    }
    if (change.kind < Change::thinned) changes.push_back(change);
  }
  return changes;
} catch (const protobuf::Malformed& error) {
  throw Error(error.what());
}

void check_changes(const std::vector<Change>& changes, std::size_t layers) {
  Bytes room = Bytes{1} << 62U;  // so that no sum overflows
  for (const Change& change : changes) {
    if (change.kind == Change::segment) continue;
    const bool is_amount = change.kind <= Change::pool;
    if (change.layer() >= layers || !is_known(change.role) ||
        (change.kind == Change::enter && !is_known(change.phase())) ||
        (is_amount && (change.bytes > room || change.bytes < -room))) {
      throw Error("a profile has a kept step that makes no sense; a report in text or JSON does not need it");
    }
    if (is_amount) room -= std::abs(change.bytes);
  }
}

class StepDecoder {
 public:
  StepTrace trace;

  /// Adds the change's events. Returns the call in which it happens: a free belongs to none, so that is the latest.
  std::size_t add(const Change& change) {
    if (change.kind == Change::pool && change.birth() != 0) {
      Address& address = addresses_.try_emplace(change.birth(), change.address()).first->second;
      address = std::min(address, change.address());
      if (change.bytes == 0) return 0;
    }
    if (change.kind == Change::enter && change.call != no_call && call_in(change.call) == 0) {
      trace.calls.push_back(
          {change.layer(), change.phase(), call_in(change.parent()), change.call, change.thread, change.call_time()});
      open_.push_back(by_slot_[change.call] = trace.calls.size() - 1);
      trace.events.push_back({.kind = Change::enter, .call = open_.back()});
    }
    const std::size_t call = call_in(change.call);
    if (change.kind == Change::use) {
      change.bytes > 0 ? gain(change, call) : lose(change, call);
    } else if (change.kind == Change::exit && call != 0) {
      trace.events.push_back({.kind = Change::exit, .call = call});
      trace.calls[call].ended_ns = change.call_time();
      by_slot_.erase(change.call);
      open_.erase(std::prev(std::ranges::find(open_.rbegin(), open_.rend(), call).base()));
    } else if (change.kind == Change::reserve || change.kind == Change::pool || change.kind == Change::failure) {
      trace.events.push_back({change.kind, change.space, change.bytes, call});
    }
    const bool is_own =
        change.kind == Change::use ? change.bytes > 0 : change.kind > Change::pool && change.kind != Change::thinned;
    return is_own || open_.empty() ? call : open_.back();
  }

  void add_link(const Change& link) {
    const auto born = by_birth_.find(link.birth());
    const bool is_known = link.birth() != 0 && born != by_birth_.end();
    trace.links.push_back(
        {link.how(), call_in(link.call), trace.events.size(), is_known ? std::optional(born->second) : std::nullopt});
  }

  void add_segment(const Change& change, bool is_older) {
    const std::size_t now = is_older ? 0 : trace.events.size();
    if (const auto old = segments_.extract({change.space, change.begin()})) trace.segments[old.mapped()].freed = now;
    if (change.bytes <= 0 || change.begin() + change.bytes < change.begin()) return;
    segments_[{change.space, change.begin()}] = trace.segments.size();
    trace.segments.push_back({change.space, Range::of(change.begin(), change.bytes), change.segment_use(), now});
  }

  void add_addresses() {
    for (StepTrace::Block& block : trace.blocks) {
      if (const auto found = addresses_.find(block.birth); found != addresses_.end()) block.address = found->second;
    }
  }

  /// Each edge is an instant with no events. Stretches that follow each other become one.
  void mark_thinned(const Change& edge) {
    const std::size_t now = trace.instants.size();
    if (edge.bytes >= 0 && (trace.thinned.empty() || trace.thinned.back().end != now)) trace.thinned.push_back({now});
    if (trace.thinned.empty()) return;
    trace.thinned.back().end = now + 1;
    trace.thinned.back().left_out += std::max<Bytes>(0, edge.bytes);
  }

 private:
  [[nodiscard]] std::size_t call_in(CallSlot slot) const {
    const auto found = by_slot_.find(slot);
    return found == by_slot_.end() ? 0 : found->second;
  }

  void gain(Change change, std::size_t call) {
    Account& account = accounts_[{change.space, change.layer(), change.role}];
    const Bytes paid = std::min(account.owed, change.bytes);
    account.owed -= paid;
    change.bytes -= paid;
    if (change.bytes == 0) return;
    live_[{change.birth(), change.space, change.layer(), change.role}].push_back(trace.blocks.size());
    trace.events.push_back({Change::use, change.space, change.bytes, call, trace.blocks.size()});
    account.blocks.push_back(by_birth_[change.birth()] = trace.blocks.size());
    trace.blocks.push_back({change.bytes, change.layer(), change.role, true, change.site(), change.birth()});
    held_.push_back(change.bytes);
  }

  /// Where a step has very many blocks, it has each layer's sums in their place, whose birth is 0.
  void lose(const Change& change, std::size_t call) {
    Bytes rest = -change.bytes;
    for (const ledger::Position birth : {change.birth(), ledger::Position{0}}) {
      const auto account = rest == 0 ? live_.end() : live_.find({birth, change.space, change.layer(), change.role});
      if (account == live_.end()) continue;
      rest = take_from(account->second, rest, change.space, call);
      if (account->second.empty()) live_.erase(account);
    }
    if (rest == 0) return;
    Account& account = accounts_[{change.space, change.layer(), change.role}];
    account.owed += take_from(account.blocks, rest, change.space, call);
    // Which of them are left is not known.
    account.unsited = std::min(account.unsited, account.blocks.size());
    for (; account.unsited < account.blocks.size(); ++account.unsited) {
      if (const std::size_t block = account.blocks[account.unsited]; held_[block] != 0) trace.blocks[block].site = {};
    }
  }

  using Places = absl::InlinedVector<std::size_t, 1>;

  struct Account {
    Places blocks;            // with some that are gone
    std::size_t unsited = 0;  // how many of them have lost their sites
    Bytes owed = 0;           // an instant's losses come first, and may be of what it then gains
  };

  /// From the newest of `blocks`. Returns what they did not have.
  Bytes take_from(Places& blocks, Bytes rest, SpaceId space, std::size_t call) {
    while (rest > 0 && !blocks.empty()) {
      const std::size_t block = blocks.back();
      const Bytes bytes = std::min(rest, held_[block]);
      if (bytes != 0) trace.events.push_back({Change::use, space, -bytes, call, block});
      rest -= bytes;
      held_[block] -= bytes;
      if (held_[block] != 0) continue;
      trace.blocks[block].outlives_step = false;
      blocks.pop_back();
    }
    return rest;
  }

  absl::flat_hash_map<CallSlot, std::size_t> by_slot_;
  absl::flat_hash_map<ledger::Position, std::size_t> by_birth_;  // each block's latest part
  std::vector<std::size_t> open_;                                // the oldest first
  std::vector<Bytes> held_;                                      // by block
  absl::flat_hash_map<std::tuple<ledger::Position, SpaceId, LayerId, Role>, Places> live_;
  absl::flat_hash_map<std::tuple<SpaceId, LayerId, Role>, Account> accounts_;
  absl::flat_hash_map<ledger::Position, Address> addresses_;
  absl::flat_hash_map<std::pair<SpaceId, Address>, std::size_t> segments_;  // the live ones
};

}  // namespace

StepTrace trace_of(const ledger::KeptStep& step, std::size_t layers) {
  const auto unpack = step.is_compact ? ledger::unpack : unpack_format_3;
  std::vector<Change> changes = unpack(step.start);
  const std::size_t start = changes.size();
  std::ranges::copy(unpack(step.changes), std::back_inserter(changes));
  check_changes(changes, layers);

  StepDecoder decoder;
  std::vector<StepTrace::Instant>& instants = decoder.trace.instants;
  for (const Change& change : std::span(changes).first(start)) {
    if (change.kind == Change::segment) {
      decoder.add_segment(change, true);
    } else {
      decoder.add(change);
    }
  }
  instants.push_back({decoder.trace.events.size()});
  // A block that changes hands is lost and then gained. The dip between the two never was.
  absl::flat_hash_map<ledger::Position, std::size_t> lost_at;
  for (std::size_t i = start; i < changes.size(); ++i) {
    const Change& change = changes[i];
    if (change.kind == Change::link) {
      decoder.add_link(change);
      continue;
    }
    if (change.kind == Change::segment) {
      decoder.add_segment(change, false);
      continue;
    }
    const bool is_use = change.kind == Change::use, is_gain = is_use && change.bytes > 0;
    if (is_gain && lost_at.contains(change.birth())) {
      instants.resize(std::min(lost_at[change.birth()], instants.size() - 1));
    } else if (is_use && i > start && changes[i - 1].kind == Change::use && changes[i - 1].birth() == change.birth() &&
               (changes[i - 1].bytes > 0) == is_gain) {
      instants.pop_back();  // another part of the same block
    } else if ((is_gain || change.kind > Change::pool) && !lost_at.empty()) {
      lost_at.clear();
    }
    if (is_use && !is_gain) lost_at[change.birth()] = instants.size();
    if (change.kind == Change::thinned) decoder.mark_thinned(change);
    const std::size_t call = decoder.add(change);
    instants.push_back({decoder.trace.events.size(), call});
  }
  decoder.add_addresses();
  return std::move(decoder.trace);
}

}  // namespace layermem::analysis
