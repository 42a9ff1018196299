#include "ledger/step_log.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

// Shares of the room. The peak keeps up to three stretches, and the latest changes have the rest.
constexpr std::size_t share_of_first = 4, share_of_stretch = 8, share_of_thinned = 8, least_share_of_stretch = 160;
/// In times the room.
constexpr std::size_t very_long = 4;
constexpr Bytes lowest = -(Bytes{1} << 56U);
/// What a thinned stretch counts for beside its changes, which bounds their number.
constexpr std::size_t cost_of_thinned = 64;

/// Only the largest keep their sites, which bounds a profile's size.
constexpr std::size_t most_sites_of_step = 4096;

bool is_on_device(const Change& change) { return change.space > LAYERMEM_MANAGED; }

/// Numbers the sites of both lists anew, as those of the result.
SiteTable own_sites(std::array<std::vector<Change>*, 2> lists, const SiteTable& sites) {
  const auto for_each_block = [&](const auto& visit) {
    for (std::vector<Change>* changes : lists) {
      for (Change& change : *changes) {
        if (change.kind == Change::use && change.site() != 0) visit(change);
      }
    }
  };
  absl::flat_hash_map<SiteId, Bytes> by_site;  // first its largest block, and then its new id
  for_each_block(
      [&](const Change& change) { by_site[change.site()] = std::max(by_site[change.site()], change.bytes); });
  std::vector<std::pair<Bytes, SiteId>> largest;
  largest.reserve(by_site.size());
  for (auto& [site, bytes] : by_site) largest.emplace_back(-std::exchange(bytes, 0), site);
  std::ranges::sort(largest);
  largest.resize(std::min(largest.size(), most_sites_of_step));
  SiteTable own;
  for (SiteId id{}; const auto& [bytes, site] : largest) {
    by_site[site] = ++id;
    own.set(id, own.numbered(sites.at(site)));
  }
  for_each_block([&](Change& change) { change.detail = by_site[change.site()]; });
  return own;
}

}  // namespace

StepLog::StepLog(StoredStepLog stored, std::size_t most) : log_(std::move(stored)), most_(most) {
  for (const Stretch& stretch : log_.stretches) changes_.push_back(unpack(stretch.packed));
  if (changes_.empty()) begin_stretch(true);
}

const StoredStepLog& StepLog::store() {
  for (std::size_t i = 0; i < changes_.size(); ++i) {
    if (std::string& packed = log_.stretches[i].packed; packed.empty()) packed = pack(changes_[i]);
  }
  return log_;
}

void StepLog::add(const Changes& batch, bool is_last) {
  std::uint64_t so_far = 0;
  for (const Stretch& stretch : log_.stretches) so_far += stretch.whole_count;
  // A job with no steps pays this for every event. So what later batches would push out is thinned at once.
  const bool hurries = !is_last && so_far > very_long * most_;
  const std::size_t count = batch.next() - batch.start(), older = count - std::min(count, most_ / share_of_stretch);
  std::size_t done = hurries && older != 0 && add_outline(batch, older) ? older : 0;
  batch.for_each_span([&](std::span<const Change> span) {
    const std::size_t skipped = std::min(done, span.size());
    done -= skipped;
    add_whole(span.subspan(skipped));
  });
  make_room(hurries ? 0 : most_);
}

/// Adds the first `count` changes as one stretch of sums, unless they have a new peak.
bool StepLog::add_outline(const Changes& batch, std::size_t count) {
  std::vector<Change> outline;
  Stretch stretch{.whole_count = count, .high = lowest};
  Bytes level = log_.level;
  bool is_updating = log_.is_updating, has_first_device = false;
  batch.for_each_span([&](std::span<const Change> span) {
    span = span.first(std::min(count, span.size()));
    for (count -= span.size(); !span.empty();) {
      Change change = span.front();
      const Run run = change.kind == Change::use ? run_of(span) : Run{1};
      span = span.subspan(run.count);
      if (change.kind != Change::use) {
        if (change.kind == Change::enter) is_updating = change.phase() == Phase::optimizer;
        if (is_kept(change)) outline.push_back(change);
        continue;
      }
      has_first_device |= is_on_device(change) && !log_.has_device;
      if (is_on_device(change) == log_.has_device) {
        if (!is_updating) stretch.high = std::max(stretch.high, level + run.high);
        level += run.sum;
      }
      for (const Bytes bytes : {run.high, run.sum - run.high}) {
        change.bytes = bytes;
        if (bytes != 0) outline.push_back(change);
      }
    }
  });
  if (has_first_device || stretch.high > std::ranges::max_element(log_.stretches, {}, &Stretch::high)->high)
    return false;
  log_.level = level;
  log_.is_updating = is_updating;
  log_.stretches.push_back(stretch);
  changes_.push_back(std::move(outline));
  thin_at(changes_.size() - 1, Thinness::sums);
  begin_stretch(false);
  return true;
}

void StepLog::add_whole(std::span<const Change> changes) {
  const std::size_t longest = most_ / share_of_stretch, shortest = most_ / least_share_of_stretch;
  while (!changes.empty()) {
    std::vector<Change>& kept = changes_.back();
    Stretch& stretch = log_.stretches.back();
    stretch.packed.clear();
    bool begins_pass = false;
    const Change *change = changes.data(), *const end = change + changes.size();
    for (; change != end && kept.size() < longest; ++change) {
      if (change->kind == Change::use) {
        if (is_on_device(*change) && !log_.has_device) follow_devices();
        if (is_on_device(*change) == log_.has_device) log_.level += change->bytes;
        if (!log_.is_updating) stretch.high = std::max(stretch.high, log_.level);
      } else if (change->kind == Change::enter) {
        begins_pass =
            change->phase() == Phase::forward && std::exchange(log_.has_backward, false) && kept.size() >= shortest;
        if (begins_pass) break;
        log_.has_backward |= change->phase() == Phase::backward;
        log_.is_updating = change->phase() == Phase::optimizer;
      }
      if (is_kept(*change)) kept.push_back(*change);
    }
    stretch.whole_count = kept.size();
    changes = {change, end};
    if (!changes.empty()) begin_stretch(begins_pass);
  }
}

void StepLog::follow_devices() {
  log_.has_device = true;
  log_.level = 0;
  for (Stretch& stretch : log_.stretches) stretch.high = lowest;
}

void StepLog::begin_stretch(bool begins_pass) {
  make_room(most_);
  log_.stretches.push_back({.begins_pass = begins_pass, .high = lowest});
  changes_.emplace_back().reserve(begins_pass ? 0 : most_ / share_of_stretch);
}

std::size_t StepLog::size() const {
  std::size_t count = 0;
  for (const std::vector<Change>& some : changes_) count += some.size();
  return count;
}

void StepLog::make_room(std::size_t most) {
  for (;;) {
    std::size_t thinned = 0;
    for (std::size_t i = 0; i < changes_.size(); ++i) {
      if (log_.stretches[i].thinness != Thinness::whole) thinned += changes_[i].size() + cost_of_thinned;
    }
    if (thinned > most_ / share_of_thinned && join_thinned()) continue;
    const std::size_t next = size() > most ? next_to_thin() : 0;
    if (next == 0) return;
    thin_at(next, std::max(Thinness::blocks, log_.stretches[next - 1].thinness));
  }
}

/// The oldest that may be; or 0.
std::size_t StepLog::next_to_thin() const {
  const std::vector<Stretch>& stretches = log_.stretches;
  const auto peak =
      static_cast<std::size_t>(std::ranges::max_element(stretches, {}, &Stretch::high) - stretches.begin());
  std::uint64_t count = 0;
  for (std::size_t i = 0; i + 2 < stretches.size(); ++i) {
    count += stretches[i].whole_count;
    const bool is_at_peak =
        i == peak || (i + 1 == peak && !stretches[peak].begins_pass) || (i == peak + 1 && !stretches[i].begins_pass);
    if (i != 0 && count > most_ / share_of_first && !is_at_peak && stretches[i].thinness == Thinness::whole) return i;
  }
  return 0;
}

void StepLog::thin_at(std::size_t place, Thinness thinness) {
  thin(changes_[place], thinness);
  // So that several fit, and the timeline keeps its outline.
  if (thinness == Thinness::blocks && changes_[place].size() > most_ / share_of_thinned / 4) {
    thin(changes_[place], thinness = Thinness::sums);
  }
  log_.stretches[place].thinness = thinness;
  log_.stretches[place].packed.clear();
}

/// Joins the two thinned neighbours that stand for the fewest changes. False if there are none.
bool StepLog::join_thinned() {
  std::vector<Stretch>& stretches = log_.stretches;
  std::size_t later = 0;
  const auto count_at = [&](std::size_t i) { return stretches[i - 1].whole_count + stretches[i].whole_count; };
  for (std::size_t i = 1; i + 1 < stretches.size(); ++i) {
    if (std::min(stretches[i - 1].thinness, stretches[i].thinness) == Thinness::whole) continue;
    if (later == 0 || count_at(i) < count_at(later)) later = i;
  }
  if (later == 0) return false;
  Stretch& joined = stretches[later - 1];
  joined.whole_count = count_at(later);
  joined.high = std::max(joined.high, stretches[later].high);
  changes_[later - 1].insert(changes_[later - 1].end(), changes_[later].begin(), changes_[later].end());
  thin_at(later - 1, std::max(joined.thinness, stretches[later].thinness));
  stretches.erase(stretches.begin() + static_cast<std::ptrdiff_t>(later));
  changes_.erase(changes_.begin() + static_cast<std::ptrdiff_t>(later));
  return true;
}

void StepLog::move_to(KeptStep& step, const SiteTable& sites) && {
  std::vector<Change> start = unpack(log_.start), all;
  all.reserve(size() + 2 * changes_.size());
  for (std::size_t i = 0; i < changes_.size(); ++i) {
    const Stretch& stretch = log_.stretches[i];
    const auto left_out = static_cast<Bytes>(stretch.whole_count - std::min(stretch.whole_count, changes_[i].size()));
    if (stretch.thinness != Thinness::whole) all.push_back({.bytes = left_out, .kind = Change::thinned});
    const std::vector<Change> some = std::move(changes_[i]);
    all.insert(all.end(), some.begin(), some.end());
    if (stretch.thinness != Thinness::whole) all.push_back({.bytes = -1, .kind = Change::thinned});
  }
  step.is_compact = true;
  step.sites = own_sites({&start, &all}, sites);
  step.start = pack(start);
  step.changes = pack(all);
}

}  // namespace layermem::ledger
