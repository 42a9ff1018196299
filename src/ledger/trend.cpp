#include "ledger/trend.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_floors = 32;
constexpr std::uint64_t least_rises = 8, least_equal_rises = 4;

using Floors = std::span<const Floor>;

double real(auto value) { return static_cast<double>(value); }

double slope(const Floor& from, const Floor& to) { return real(to.bytes - from.bytes) / real(to.step - from.step); }

/// Drops the floor that is nearest to the line between its neighbours, so that corners stay exact.
void thin(std::vector<Floor>& floors) {
  const auto area = [&](std::size_t i) {
    const Floor &before = floors[i - 1], &after = floors[i + 1];
    return std::abs(slope(before, floors[i]) - slope(floors[i], after)) * real(floors[i].step - before.step) *
           real(after.step - floors[i].step);
  };
  std::size_t least = 1;
  for (std::size_t i = 2; i + 1 < floors.size(); ++i) {
    if (area(i) < area(least)) least = i;
  }
  floors.erase(floors.begin() + static_cast<std::ptrdiff_t>(least));
}

/// The figure never again fell below this, from `step` on.
double floor_at(Floors floors, double step) {
  const auto after = std::ranges::find_if(floors, [&](const Floor& floor) { return real(floor.step) >= step; });
  if (after == floors.end()) return real(floors.back().bytes);
  if (after == floors.begin() || after->rises == after[-1].rises + 1) return real(after->bytes);
  return real(after->bytes) - slope(after[-1], *after) * (real(after->step) - step);
}

bool rises_equally(Floors window, double tolerance) {
  const double mean = slope(window.front(), window.back());
  return window.back().rises - window.front().rises == window.back().step - window.front().step &&
         std::ranges::adjacent_find(window, [&](const Floor& a, const Floor& b) {
           return std::abs(slope(a, b) - mean) > mean * tolerance;
         }) == window.end();
}

/// Whether the floors from `first` on grow throughout, without slowing down.
bool is_steady(Floors floors, std::size_t first) {
  const Floor &begin = floors[first], &end = floors.back();
  const double steps = real(end.step - begin.step), growth = real(end.bytes - begin.bytes);
  std::array<double, 5> at{};
  for (std::size_t i = 0; i < at.size(); ++i) {
    at[i] = floor_at(floors, real(begin.step) + steps * real(i) / 4);
    if (i > 0 && at[i] - at[i - 1] < growth / 12) return false;
  }
  // Any smooth curve is straight in a short stretch. So after other growth it must be longer, and straighter.
  const std::uint64_t earlier = begin.rises - floors.front().rises, rises = end.rises - begin.rises;
  const double just_before = at[0] - floor_at(floors, real(begin.step) - steps);
  const double pace = (at[4] - at[2]) / (at[2] - at[0]);
  if (just_before < growth / (rises >= 2 * least_rises ? 2 : 4)) return pace >= 0.6;
  return earlier <= rises ? pace >= 0.87 : earlier <= 4 * rises && rises_equally(floors.subspan(first), 0.02);
}

/// Between floors, so that growth in every tenth step gives a tenth. A single first rise may hold other bytes, and
/// where the figure goes up and down, the latest floors are yet to be undercut.
Bytes rate_of(Floors window, bool falls) {
  if (window[1].rises == window[0].rises + 1) window = window.subspan(1);
  const std::uint64_t settled = window.back().step - (window.back().step - window.front().step) / 8;
  if (window.size() > 2) window = window.first(window.size() - 1);
  while (falls && window.size() > 2 && window.end()[-2].step >= settled) window = window.first(window.size() - 1);
  return std::max<Bytes>(1, std::llround(slope(window.front(), window.back())));
}

}  // namespace

void Trend::track_interruption(std::uint64_t step, Bytes bytes) {
  if (interrupted && bytes - interrupted->base < interrupted->leak.bytes / 4) interrupted.reset();  // given back
  if (floors.size() < 2 || rises < least_rises) return;
  const bool jumps = real(bytes - now) > 8 * real(now - floors.front().bytes) / real(rises - floors.front().rises);
  if (bytes >= now && !jumps) return;
  const std::optional<Leak> leak = unbroken_growth(step - 1);
  if (!leak || step - leak->first_step < least_rises || bytes - now + leak->bytes < leak->bytes / 4) return;
  interrupted = {*leak, step - 1, (jumps ? bytes - leak->bytes_per_step : now) - leak->bytes};
}

void Trend::add(std::uint64_t step, Bytes bytes) {
  track_interruption(step, bytes);
  if (bytes > now) {
    if (fall > deepest_fall) deepest_fall_steps = fall_steps;
    second_fall = std::max(second_fall, std::min(fall, deepest_fall));
    deepest_fall = std::max(fall, deepest_fall);
    fall = 0;
    fall_steps = 0;
    floors.push_back({step - 1, now, rises++});
    if (floors.size() > most_floors) thin(floors);
  } else if (bytes < now) {
    Floor undercut{step, now, rises};
    for (; !floors.empty() && floors.back().bytes >= bytes; floors.pop_back()) undercut = floors.back();
    fall += now - bytes;
    fall_steps = std::max(fall_steps, step - undercut.step);
    rises = 0;
    if (!floors.empty()) {
      const Floor& last = floors.back();
      const double share = real(bytes - last.bytes) / real(undercut.bytes - last.bytes);
      rises = last.rises + std::max<std::uint64_t>(1, std::llround(share * real(undercut.rises - last.rises)));
    }
  }
  now = bytes;
}

std::optional<Leak> Trend::growth(std::uint64_t step) const {
  const std::optional<Leak> unbroken = unbroken_growth(step), resumed = resumed_growth(step);
  return resumed && (!unbroken || resumed->first_step < unbroken->first_step) ? resumed : unbroken;
}

/// It holds for a short while whatever follows, and then as long as the figure keeps up with it.
std::optional<Leak> Trend::resumed_growth(std::uint64_t step) const {
  if (!interrupted) return std::nullopt;
  Leak leak = interrupted->leak;
  const std::uint64_t before = interrupted->step + 1 - leak.first_step, since = step - interrupted->step;
  const double expected = real(leak.bytes) + real(leak.bytes_per_step) * real(since);
  if (since <= 1 + before / 10) return leak;
  if (since > 3 * before || real(now - interrupted->base) < 0.9 * expected) return std::nullopt;
  leak.bytes = std::min(now - interrupted->base, static_cast<Bytes>(expected));
  return leak;
}

std::optional<Leak> Trend::unbroken_growth(std::uint64_t step) const {
  if (floors.empty() || rises - floors.front().rises < least_equal_rises ||
      now - floors.front().bytes < 2 * std::max(fall, second_fall)) {
    return std::nullopt;
  }
  std::vector<Floor> all = floors;
  const Floor end = all.emplace_back(Floor{floors.back().step + 1, now, rises});
  const std::uint64_t idle = step - end.step;

  for (std::size_t first = 0; first + 2 < all.size(); ++first) {
    const Floors window = Floors(all).subspan(first);
    const Floor& begin = window.front();
    const std::uint64_t steps = end.step - begin.step, count = end.rises - begin.rises;
    const Bytes bytes = now - begin.bytes;
    // A jump or a plateau comes before the growth.
    const double lead = slope(begin, window[1]) / slope(window[1], end);
    if (lead <= 0.5 || lead >= 2) continue;
    if (count < least_rises && (count < least_equal_rises || idle != 0 || !rises_equally(window, 0.1))) continue;
    if (idle > std::max(2 * steps / count, steps / 10)) continue;
    // One fall, long ago and quickly built, was warm-up. Any other may come again.
    const Bytes swing = std::max(fall, steps / 4 >= deepest_fall_steps ? second_fall : deepest_fall);
    if (bytes < 2 * swing || !is_steady(all, first)) continue;
    return Leak{.bytes = bytes, .bytes_per_step = rate_of(window, swing != 0), .first_step = begin.step + 1};
  }
  return std::nullopt;
}

bool Trend::is_sound(std::uint64_t step) const {
  Floor after{step, now, rises};
  for (auto floor = floors.rbegin(); floor != floors.rend(); after = *floor++) {
    if (floor->step >= after.step || floor->bytes >= after.bytes || floor->rises >= after.rises) return false;
  }
  if (interrupted && (interrupted->leak.bytes_per_step <= 0 || interrupted->leak.bytes <= 0)) return false;
  return floors.size() <= most_floors && rises <= step;
}

}  // namespace layermem::ledger
