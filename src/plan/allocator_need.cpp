#include "plan/allocator_need.hpp"

namespace layermem::planning {
namespace {

struct Trial {
  Requests::Outcome in_room, enough;  // the second has no limit, if the first failed
};

}  // namespace

std::optional<RecordedAllocator> allocator_in(const SpaceFigures& space, const Failure* fatal, bool is_one_run) {
  if (!space.allocator_settings || !space.pools) return std::nullopt;
  const bool ran_out = fatal != nullptr && fatal->space == space.name;
  RecordedAllocator recorded{
      .room = room_in(space, ran_out ? fatal : nullptr), .is_one_run = is_one_run, .ran_out = ran_out};
  try {
    const AllocatorSettings settings = recorded_settings(*space.allocator_settings);
    if (settings.collects_garbage && recorded.room.cap != CachingAllocator::unlimited)
      throw Error("the setting 'garbage_collection_threshold' is not modelled");
    recorded.settings = settings;
  } catch (const Error& error) {
    recorded.why_not = error.what();
  }
  return recorded;
}

std::optional<Bytes> add_allocator(analysis::Need& need, const RecordedAllocator& recorded, Requests requests,
                                   const SpaceFigures& space, const AllocatorQuestion& question) {
  const std::optional<AllocatorSettings>& settings = question.settings ? question.settings : recorded.settings;
  if (!settings) return std::nullopt;
  if (recorded.ran_out && recorded.settings) requests.find_refused_stream(*recorded.settings, recorded.room);
  Room room = recorded.is_one_run ? recorded.room : Room{};
  if (question.most)
    room = {std::clamp<Bytes>(*question.most - need.untracked_bytes.value_or(0), 0, CachingAllocator::unlimited)};
  if (question.is_peak_only) room = {};
  const auto trial_of = [&](const AllocatorSettings& tried) {
    const bool is_as_recorded =
        recorded.is_one_run && !question.moves_blocks && recorded.settings && recorded.settings->rules == tried.rules;
    const Requests::Outcome outcome = requests.replay(tried, room, is_as_recorded);
    return Trial{outcome, outcome.failed_bytes ? requests.replay(tried, {}, is_as_recorded) : outcome};
  };

  const auto [in_room, enough] = trial_of(*settings);
  analysis::AllocatorReplay& replay = need.allocator.emplace();
  replay.settings = settings->text;
  replay.reserved_peak_bytes = in_room.reserved_peak;
  if (room.least() != CachingAllocator::unlimited) replay.room_bytes = room.least();
  replay.retries = in_room.retries;
  replay.failed_bytes = in_room.failed_bytes;
  if (in_room.failed_bytes) replay.failed_layer = space.layers[in_room.failed_layer].name;
  if (!question.is_peak_only) need.cached_bytes = std::max<Bytes>(0, enough.most - need.peak_bytes);
  if (question.compares && recorded.settings) {
    replay.is_recorded_setting = recorded.settings->rules == settings->rules;
    const Trial before = replay.is_recorded_setting ? Trial{in_room, enough} : trial_of(*recorded.settings);
    replay.saves_bytes = before.enough.most - enough.most;
    replay.fails_as_recorded = before.in_room.failed_bytes.has_value();
  }
  replay.ran_out = recorded.ran_out && recorded.is_one_run && !question.most && !question.is_peak_only;
  if (replay.ran_out && !in_room.failed_bytes && !question.moves_blocks && recorded.settings) {
    // Other settings start from an empty cache, which by itself may be what saves the job. Expandable segments depend
    // little on what came before.
    replay.is_inconclusive = recorded.settings->rules == settings->rules ||
                             !requests.replay(*recorded.settings, room, settings->rules.is_expandable).failed_bytes;
  }
  return enough.reserved_peak;
}

}  // namespace layermem::planning
