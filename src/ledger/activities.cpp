#include "ledger/activities.hpp"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_forwards = 4096, activity_count = 3;

void keep_higher(High& high, const High& later) {
  if (later.bytes > high.bytes) high = later;
}

}  // namespace

void Activities::add_space() {
  spaces_.push_back({std::vector<High>(std::max<std::size_t>(1, forwards_.size())), std::vector<High>(activity_count)});
}

bool Activities::is_sound(std::size_t spaces, std::size_t layers) const {
  const auto are_sound = [&](const std::vector<High>& highs, std::size_t count) {
    return highs.size() == count && std::ranges::all_of(highs, [&](const High& high) {
             return high.layer < layers && high.phase <= phases.size();
           });
  };
  return spaces_.size() == spaces && forwards_.size() <= most_forwards && (!has_backward_ || !forwards_.empty()) &&
         std::ranges::all_of(spaces_, [&](const SpaceHighs& space) {
           return are_sound(space.undecided, std::max<std::size_t>(1, forwards_.size())) &&
                  are_sound(space.decided, activity_count);
         });
}

void Activities::start_late(std::size_t spaces) {
  *this = {};
  is_late_ = true;
  while (spaces_.size() < spaces) add_space();
}

void Activities::begin_forward(const Change& call, std::uint64_t step, std::span<const SpaceTally> spaces) {
  if (forwards_.empty()) decide(0, Activity::setup);
  if (has_backward_) decide(first_of_training(), Activity::training);
  if (has_step_ended_) decide(0, Activity::evaluation);
  if (forwards_.size() == most_forwards) join_oldest();
  forwards_.push_back({call.opened(), call.layer()});
  for (std::size_t i = 0; i < spaces.size(); ++i) {
    spaces_[i].undecided.push_back(
        {spaces[i].figures().live_bytes, step, call.layer(), 1U + static_cast<unsigned>(call.phase())});
  }
}

void Activities::begin_backward(const Change& call, std::uint64_t step, std::span<const SpaceTally> spaces) {
  ++open_backwards_;
  if (has_backward_) return;
  if (forwards_.empty()) begin_forward(call, step, spaces);
  has_backward_ = true;
  has_step_ended_ = false;
  const auto first = std::ranges::find(forwards_, 0U, &Forward::has_no_backward);
  watched_from_ = first == forwards_.end() ? UINT64_MAX : first->opened;
}

void Activities::expect_no_backward() {
  if (!forwards_.empty() && !has_backward_) forwards_.back().has_no_backward = 1;
}

void Activities::see_frees(std::span<const Change> activations) {
  for (const Change& change : activations) {
    const Position birth = change.birth();
    if (change.bytes < 0 && birth > watched_from_ && (oldest_freed_ == 0 || birth < oldest_freed_))
      oldest_freed_ = birth;
  }
}

std::optional<Activity> Activities::now() const {
  if (is_late_) return std::nullopt;
  if (forwards_.empty()) return Activity::setup;
  if (has_backward_) return Activity::training;
  return has_step_ended_ || forwards_.back().has_no_backward != 0 ? std::optional(Activity::evaluation) : std::nullopt;
}

void Activities::finish(RankFigures& figures, bool may_go_on) const {
  if (is_late_) return;
  Activities ended = *this;
  if (has_backward_) {
    ended.decide(first_of_training(), Activity::training);
  } else if (may_go_on && !now()) {
    ended.decide(last_call_of(forwards_.front().layer), std::nullopt);
  } else {
    ended.decide(0, forwards_.empty() ? Activity::setup : Activity::evaluation);
  }
  for (std::size_t i = 0; i < spaces_.size(); ++i) {
    SpaceFigures& space = figures.spaces[i];
    if (space.peak_at) space.peak_at->activity = ended.spaces_[i].of_peak;
    space.activities.clear();
    for (std::uint8_t activity = 0; activity < activity_count; ++activity) {
      const High& high = ended.spaces_[i].decided[activity];
      if (high.bytes == 0) continue;
      const auto phase = high.phase == 0 ? std::nullopt : std::optional(static_cast<Phase>(high.phase - 1));
      space.activities.push_back({high.bytes,
                                  {high.step, space.layers[high.layer].name, phase, Activity{activity}},
                                  Activity{activity} == Activity::evaluation && ended.spaces_[i].may_have_graph});
    }
  }
}

std::size_t Activities::last_call_of(LayerId layer) const {
  std::size_t place = forwards_.size() - 1;
  while (forwards_[place].layer != layer) --place;
  return place;
}

/// Of the forwards before a backward.
std::size_t Activities::first_of_training() const {
  if (oldest_freed_ == 0) return last_call_of(forwards_.front().layer);
  std::size_t first = forwards_.size() - 1;
  while (first > 0 && forwards_[first].opened > oldest_freed_) --first;
  if (first == 0) return 0;

  absl::flat_hash_map<LayerId, std::size_t> calls;  // before `first`
  for (const Forward& forward : std::span(forwards_).first(first)) ++calls[forward.layer];
  if (calls.contains(forwards_[first].layer)) {
    // The same layers ran before, so the whole of their last round is training, frozen ones too.
    for (const Forward& forward : std::span(forwards_).subspan(first)) ++calls[forward.layer];
    const auto repeats = [&](const Forward& forward) { return calls[forward.layer] > 1; };
    first = std::min(first, last_call_of(std::ranges::find_if(forwards_, repeats)->layer));
  }
  while (first > 0 && calls[forwards_[first - 1].layer] == 1) --first;  // such as a teacher
  return first;
}

/// What comes before `first_of_rest` was evaluation.
void Activities::decide(std::size_t first_of_rest, std::optional<Activity> rest) {
  for (SpaceHighs& space : spaces_) {
    for (std::size_t i = 0; i < space.undecided.size(); ++i) {
      const High& high = space.undecided[i];
      const std::optional<Activity> activity = i < first_of_rest ? Activity::evaluation : rest;
      if (activity == Activity::evaluation && i < forwards_.size() && high.bytes > space.decided.back().bytes)
        space.may_have_graph = forwards_[i].has_no_backward == 0;
      if (activity) keep_higher(space.decided[static_cast<std::size_t>(*activity)], high);
      if (high.bytes <= space.peak_bytes) continue;
      space.peak_bytes = high.bytes;
      space.of_peak = activity;
    }
    space.undecided.clear();
  }
  forwards_.clear();
  has_backward_ = has_step_ended_ = false;
  oldest_freed_ = 0;
}

/// The older half becomes one stretch.
void Activities::join_oldest() {
  constexpr std::ptrdiff_t half = most_forwards / 2;
  forwards_.erase(forwards_.begin() + 1, forwards_.begin() + half);
  for (SpaceHighs& space : spaces_) {
    std::vector<High>& highs = space.undecided;
    for (const High& high : std::span(highs).first(half)) keep_higher(highs.front(), high);
    highs.erase(highs.begin() + 1, highs.begin() + half);
  }
}

}  // namespace layermem::ledger
