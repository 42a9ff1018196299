#include "profile/outcome.hpp"

#include "model/limits.hpp"
#include "profile/live_file.hpp"
#include "profile/sections.hpp"
#include "support/target.hpp"

#include <unistd.h>

namespace layermem::profile {
namespace {

void take_local_journal(Profile& profile, bool has_ended) {
  const std::string path(profile.heartbeat ? path_in(profile.heartbeat->journal) : "");
  if (path.empty() || profile.header.journal_events != 0) return;
  std::string damage;
  try {
    Profile local = read_file(path, has_ended);
    const Identity &ours = profile.header.identity, &theirs = local.header.identity;
    if (ours.pid != theirs.pid || ours.started_ns != theirs.started_ns) return;
    if (local.state.figures.steps >= profile.state.figures.steps) {
      local.local_journal = path;
      profile = std::move(local);
    } else {
      damage = local.damage;
    }
  } catch (const Error& error) {
    if (access(path.c_str(), F_OK) == 0) damage = error.what();  // else it is on another node, or gone
  }
  if (!damage.empty()) profile.state.figures.adapter_notices.push_back(damage);
}

void take_heartbeat(const Heartbeat& heartbeat, SpaceFigures& host) {
  const auto bytes = [](std::uint64_t count) { return static_cast<Bytes>(std::min(count, std::uint64_t{1} << 48U)); };
  if (heartbeat.resident == 0) return;
  host.last_charged_bytes = bytes(heartbeat.resident);
  host.most_charged_bytes =
      std::max({host.most_charged_bytes.value_or(0), bytes(heartbeat.most_resident), bytes(heartbeat.resident)});
  for (const LimitReading& limit : heartbeat.limits) {
    if (limit.bytes == 0 || limit.kind >= static_cast<std::uint32_t>(LimitKind::device)) continue;
    update(host.limits, {static_cast<LimitKind>(limit.kind), limit.id, bytes(limit.bytes), bytes(limit.used)});
  }
}

}  // namespace

Profile read_profile(const std::filesystem::path& path, bool has_ended) {
  Profile profile = read_file(path, has_ended);
  take_local_journal(profile, has_ended);
  if (!profile.is_running && !is_settled(profile.header) && is_settled(read_header(path))) {
    profile = read_file(path);  // its process, or `run`, has just replaced it
  }
  RankFigures& figures = profile.state.figures;
  figures.rank = profile.header.identity.rank;
  figures.world_size = profile.header.identity.world_size;
  if (figures.state != State::running || !profile.heartbeat || !profile.damage.empty()) return profile;
  take_heartbeat(*profile.heartbeat, figures.spaces.front());
  if (!figures.ending) figures.ending = Ending{.time_ns = profile.heartbeat->alive_ns};
  return profile;
}

void decide(Profile& profile) {
  RankFigures& figures = profile.state.figures;
  if (!profile.local_journal.empty() && !profile.is_running) {
    figures.adapter_notices.push_back("the journal's tail is only in " + profile.local_journal + " on " + figures.host +
                                      ", and is lost with it; copy that file over the profile to keep it");
  }
  if (figures.state == State::running) {
    if (!profile.is_running) figures.state = State::died;
    if (profile.header.stopped_early != 0) {
      if (figures.ending && !figures.ending->witnessed) figures.ending.reset();
      figures.notices.emplace_back("recording stopped early because of a failure; the job may have gone on");
    } else if (!profile.damage.empty()) {
      figures.notices.emplace_back("the rest of its profile is damaged");
    } else if (profile.header.journal_events == 0 && !profile.is_running) {
      figures.notices.emplace_back(
          "the latest events are missing, because the journal's tail was lost with its process or its node");
    }
  }
  decide(figures);
  // Format 1 does not say whether a program went on after a failure.
  if (profile.header.version == 1 && figures.state == State::out_of_memory) figures.state = State::died;
}

void decide(RankFigures& figures) {
  if (figures.target.empty()) figures.target = target_of(figures.hardware);
  const Ending ending = figures.ending.value_or(Ending{});
  if (figures.state == State::died && ending.exit_status == 0) figures.state = State::finished;  // through _exit
  if (figures.state == State::finished && ending.exit_status.value_or(0) != 0 && figures.open_call)
    figures.state = State::died;
  const bool ended_well = figures.state == State::finished && ending.exit_status.value_or(0) == 0 && !ending.signal;
  for (Failure& failure : figures.failures) {
    failure.recovered |= ended_well || failure.at.step <= figures.steps;
  }
  const bool failed = !figures.failures.empty() && !figures.failures.back().recovered;
  if (figures.state != State::running && (failed || ending.killed_for_memory)) figures.state = State::out_of_memory;
  if (is_dead(figures.state) && failed) figures.open_call = figures.failures.back().at;
  if (figures.open_call && !figures.open_call->phase) figures.open_call.reset();
  if (!is_dead(figures.state) && (figures.state == State::running || ending.exit_status.value_or(0) == 0))
    figures.ending.reset();
}

void finalize(const std::filesystem::path& path, Profile profile) {
  const std::string local_journal = std::exchange(profile.local_journal, {});
  decide(profile);
  profile.state.progress.reset();
  replace_file(path, {.identity = profile.header.identity}, encode_sections(std::move(profile.state)));
  if (!local_journal.empty()) unlink(local_journal.c_str());
}

}  // namespace layermem::profile
