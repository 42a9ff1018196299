#include "analysis/timeline.hpp"

#include "model/space.hpp"

#include <algorithm>

namespace layermem::analysis {
namespace {

using ledger::Change;

/// More than a screen shows, with room to zoom.
constexpr std::size_t most_frames = 8192;

/// The highest and the last of each `width`, and the first of all.
std::vector<Frame> thinned(const std::vector<Frame>& all, std::size_t width) {
  std::vector<Frame> kept{all.front()};
  for (auto rest = std::span(all).subspan(1); !rest.empty();) {
    const auto stretch = rest.first(std::min(width, rest.size()));
    const Frame* highest = &*std::ranges::max_element(stretch, {}, &Frame::used);
    for (const Frame& frame : stretch) {
      if (&frame == highest || &frame == &stretch.back() || frame.is_last_failure) kept.push_back(frame);
    }
    rest = rest.subspan(stretch.size());
  }
  return kept;
}

/// Returns how many there are.
std::size_t add_shifts(std::vector<Frame>& frames, const StepTrace& trace, std::optional<SpaceId> space) {
  std::size_t count = 0, next = 0;
  std::vector<Bytes> held(trace.blocks.size());
  for (Frame& frame : frames) {
    std::map<std::tuple<LayerId, Role, SiteId>, std::pair<Bytes, std::int64_t>> sums;
    for (; next < frame.instant.end; ++next) {
      const StepTrace::Event& event = trace.events[next];
      if (event.kind != Change::use || event.space != space) continue;
      const StepTrace::Block& block = trace.blocks[event.block];
      auto& [bytes, blocks] = sums[{block.layer, block.role, block.site}];
      bytes += event.bytes;
      held[event.block] += event.bytes;
      blocks += event.bytes > 0 ? 1 : held[event.block] == 0 ? -1 : 0;
    }
    for (const auto& [account, sum] : sums) {
      const auto [layer, role, site] = account;
      if (sum.first != 0 || sum.second != 0) frame.shifts.push_back({layer, role, sum.first, site, sum.second});
    }
    count += frame.shifts.size();
  }
  return count;
}

}  // namespace

std::vector<Frame> frames_of(const StepTrace& trace, const std::string& space, std::size_t most_shifts) {
  const std::optional<SpaceId> id = model::Space::of(space).id();
  std::vector<Frame> all;
  Bytes used = 0, reserved = 0;
  const auto failure = std::find_if(trace.events.rbegin(), trace.events.rend(), [&](const StepTrace::Event& event) {
    return event.kind == Change::failure && event.space == id;
  });
  auto gap = trace.thinned.begin();
  for (std::size_t i = 0; i < trace.instants.size(); ++i) {
    bool has_changed = i == 0, has_failed = false;
    for (const StepTrace::Event& event : trace.events_of(i)) {
      has_failed |= failure != trace.events.rend() && &event == &*failure;
      if (event.space != id || event.kind > Change::reserve) continue;
      (event.kind == Change::use ? used : reserved) += event.bytes;
      has_changed = true;
    }
    while (gap != trace.thinned.end() && gap->end <= i) ++gap;
    const bool is_in_gap = gap != trace.thinned.end() && gap->first <= i;
    if (has_changed || has_failed)
      all.push_back(
          {all.size(), trace.instants[i], used, reserved, has_failed, is_in_gap, has_failed ? failure->bytes : 0});
  }
  for (std::size_t width = all.size() <= most_frames ? 1 : 2 * all.size() / most_frames + 1;; width *= 2) {
    std::vector<Frame> frames = thinned(all, width);
    if (add_shifts(frames, trace, id) <= most_shifts || width * 64 >= all.size()) return frames;
  }
}

}  // namespace layermem::analysis
