#include "recorder/recorder.hpp"

#include "profile/outcome.hpp"
#include "recorder/code_sites.hpp"
#include "recorder/process.hpp"
#include "support/proc.hpp"
#include "support/text.hpp"
#include "support/variables.hpp"

#include <absl/cleanup/cleanup.h>
#include <sys/mman.h>
#include <unistd.h>

int layermem_may_record = 0;

namespace layermem::recorder {

using journal::Event;
using journal::Kind;

namespace {

constexpr const char* stalled = "a thread has stalled inside layermem";

[[gnu::tls_model("initial-exec")]] constinit thread_local bool forks_with_lock = false;

/// A writer that was passed over may yet write to its slot.
void retire(std::unique_ptr<Session> session) {
  [[maybe_unused]] static Session* kept = nullptr;
  if (gate.ring.has_unfinished_writer()) kept = session.release();
}

}  // namespace

Recorder& Recorder::instance() {
  static auto* const recorder = new Recorder;
  return *recorder;
}

Recorder::Recorder() {
  if (std::cmp_less_equal(sysconf(_SC_PAGESIZE), sizeof gate)) madvise(&gate, sizeof gate, MADV_WIPEONFORK);
  pthread_atfork([] { instance().before_fork(); }, [] { instance().after_fork_in_parent(); },
                 [] { instance().after_fork_in_child(); });
}

/// settling_ is not taken: another library's handler may allocate, and then need it.
void Recorder::before_fork() {
  forks_with_lock = lock(control_);
  this_thread.forking_from = getpid();
}

void Recorder::after_fork_in_parent() {
  this_thread.forking_from = 0;
  if (forks_with_lock) unlock(control_);
}

void Recorder::after_fork_in_child() {
  // Another thread may have been in the middle of settling, so the session is left as it is, and never used.
  std::construct_at(&gate);
  this_thread.tid = this_thread.forking_from = 0;
  settling_ = {};
  static Session* parents = nullptr;
  parents = session_.release();
  if (parents != nullptr) parents->file().let_go();
  if (!forks_with_lock) return;  // what it guards may be half written, so it stays locked
  const Inside inside;
  uses_of_directory_.clear();
  control_ = {};
}

template <class Work>
bool Recorder::with_session(Work&& work) {
  const Guard settling(settling_);
  try {
    if (settling && session_) work(*session_);
  } catch (const std::bad_alloc&) {
    give_up_locked("no memory is left");
  } catch (const std::exception& error) {
    give_up_locked(error.what());
  }
  return static_cast<bool>(settling);
}

bool Recorder::start(const std::string& directory, bool inherited) {
  if (!inherited) participate();
  const Guard control(control_), settling(settling_);
  if (!control || !settling) throw Error(std::string(stalled) + ", so no recording can start");
  if (session_) return false;

  check_variables();
  const std::uint64_t journal_events = journal_events_variable();
  const std::optional<Launcher> launcher = find_launcher();
  profile::Identity identity =
      identity_of_process(inherited ? inherited_origin(launcher) : profile::Origin::participant, launcher);
  if (rank_) std::tie(identity.rank, identity.world_size, identity.lacks_size) = std::tuple_cat(*rank_, std::tuple(0));

  // Whoever raises the journal's size wants steps of that size whole. An event makes up to two changes.
  ledger::Ledger ledger(
      about_process(), most_blocks_variable(),
      journal_events > default_journal_events ? 2 * journal_events : ledger::default_most_kept_changes);
  sites_are_off = !sites_variable();
  forget_callers();
  std::vector<Event> metadata;
  registry_.replay([&](const Event& event) { metadata.push_back(event); });

  const std::string path = run_directory(directory, launcher);
  gate.awaits_participation = inherited;
  gate.pid = getpid();
  std::atomic_ref(layermem_may_record).store(1);
  session_ = std::make_unique<Session>(gate.ring, next_position_, std::move(ledger), std::move(metadata), path,
                                       identity, journal_events);
  gave_up_ = false;
  return true;
}

std::string Recorder::run_directory(const std::string& directory, const std::optional<Launcher>& launcher) {
  const std::string output = output_directory(directory);
  std::string path = output + "/" + run_id(launcher);
  make_directory(output);
  if (const int use = ++uses_of_directory_[path]; use > 1) path += "." + std::to_string(use);
  make_directory(path);
  return path;
}

void Recorder::stop(Ended& ended) {
  const Guard control(control_);
  if (!with_session([](Session& /*session*/) {})) {
    gate.ring.lose_event();
    stop_without_locks();
    throw Error(std::string(stalled) + ", so its latest events are missing");
  }
  pass_edge(Kind::stop);

  const Guard settling(settling_);
  if (!settling || !session_) return;
  const std::uint64_t end = gate.ring.close();
  std::atomic_ref(layermem_may_record).store(0);
  next_position_ = end + 1;
  std::unique_ptr<Session> session = std::move(session_);
  const absl::Cleanup at_end = [&] { retire(std::move(session)); };
  last_summary_.reset();
  last_summary_ = session->finish(end, ended);
  last_path_ = session->file().path();
}

void Recorder::stop_without_locks() noexcept {
  gate.ring.append_last_losses();
  gate.ring.try_append_spare({monotonic_ns(), 0, {0, Kind::stop}});
}

bool Recorder::gave_up() {
  const Guard settling(settling_);
  return !settling || std::exchange(gave_up_, false);
}

void Recorder::participate() {
  if (!gate.awaits_participation.exchange(false)) return;
  with_session([](Session& session) {
    try {
      profile::Identity identity = session.file().identity();
      identity.origin = profile::Origin::participant;
      identity.ancestors = ancestors();
      session.file().set_identity(identity);
    } catch (const std::bad_alloc&) {
      gate.awaits_participation = true;
    }
  });
}

void Recorder::set_rank(int rank, int world_size) {
  const Guard control(control_);
  if (!control) return gate.ring.lose_event();
  rank_ = {rank, world_size};
  with_session([&](Session& session) {
    profile::Identity identity = session.file().identity();
    identity.rank = rank;
    identity.world_size = world_size;
    identity.lacks_size = 0;
    session.file().set_identity(identity);
  });
}

std::uint64_t Recorder::pass_edge(Kind kind, std::uint32_t window) {
  Event edge{monotonic_ns(), 0, {window, kind}};  // first, as the meters have just been read
  read_host_memory(kind == Kind::stop, kind == Kind::stop || kind == Kind::end_step);
  with_session([&](Session& session) { edge.bytes = session.host_memory().take_resident_high(); });
  gate.ring.append_losses();
  return append(edge);
}

void Recorder::end_step(Ended* ended) {
  const std::uint64_t end = pass_edge(Kind::end_step);
  with_session([&](Session& session) { session.end_step(end, ended); });
}

Ended Recorder::ended_so_far() {
  const Guard control(control_), settling(settling_);
  return settling && session_ ? session_->ended_so_far() : Ended{};
}

bool Recorder::cancel_free(std::uint8_t space, std::uint64_t address) {
  bool cancelled = false;
  with_session([&](Session& session) { cancelled = session.cancel_free(space, address); });
  return cancelled;
}

std::optional<ledger::SavedState> Recorder::summary(bool with_steps) {
  const Guard control(control_), settling(settling_);
  if (!control || !settling) throw Error(std::string(stalled) + "; layermem report reads the file");
  if (session_) return session_->summary(with_steps);
  if (last_summary_ && rank_) std::tie(last_summary_->figures.rank, last_summary_->figures.world_size) = *rank_;
  return last_summary_;
}

void Recorder::ask(absl::FunctionRef<void(Session&)> work) try {
  if (const Guard settling(settling_); settling && session_) work(*session_);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the recording can do without
}

std::string Recorder::path() {
  const Guard settling(settling_);
  return !settling ? "" : session_ ? session_->file().path() : last_path_;
}

int Recorder::rank() {
  const Guard control(control_);
  return control && rank_ ? rank_->first : find_launcher().value_or(Launcher{}).rank;
}

std::uint64_t Recorder::append(const Event& event) {
  while (gate.ring.is_open()) {
    if (const std::uint64_t end = gate.ring.try_append(event); end != 0) return end;
    if (!with_session([](Session& session) { session.make_room(); })) {
      const std::uint64_t end = gate.ring.try_append_spare(event);
      if (end == 0) gate.ring.lose_event();
      return end;
    }
    gate.ring.append_losses();
  }
  return 0;
}

void Recorder::beat() {
  if (const Guard settling(settling_, try_lock); settling && session_) session_->beat(false);
}

void Recorder::read_host_memory(bool thorough, bool charge) {
  if (!gate.ring.is_open()) return;
  HostMemory::Events events;
  HostParts::Events parts;
  with_session([&](Session& session) {
    session.beat(thorough);
    if (charge) parts = session.host_parts().news(session.host_memory().last());
    events = session.host_memory().news(charge);
  });
  for (const Event& event : parts) append(event);
  for (const Event& event : events) append(event);
}

Event Recorder::exit_event(int status) {
  return {0, static_cast<std::uint64_t>(now_ns()), {0, Kind::exit_status, 0, static_cast<std::uint8_t>(status)}};
}

void Recorder::exit_with(int status) {
  if (append(exit_event(status)) != 0) return;

  // The program has stopped the recording on its way out.
  const Guard settling(settling_);
  if (!settling || !last_summary_) return;
  profile::Profile stopped = profile::read_profile(last_path_);
  if (std::cmp_not_equal(stopped.header.identity.pid, getpid())) return;  // a forked child
  stopped.state.figures.ending = Ending{.time_ns = now_ns(), .witnessed = true, .exit_status = status};
  profile::finalize(last_path_, std::move(stopped));
}

void Recorder::give_up(const char* cause) noexcept {
  if (const Guard settling(settling_); settling) give_up_locked(cause);
}

void Recorder::give_up_locked(const char* cause) noexcept {
  if (!session_) return;
  next_position_ = gate.ring.close() + 1;
  gave_up_ = true;
  last_summary_.reset();
  std::unique_ptr<Session> session = std::move(session_);
  try {
    session->file().mark_stopped_early();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): there is no file left to say it in
  }
  try {
    last_path_ = session->file().path();
    warn(std::string(cause) + "; recording stops, and the job goes on");
  } catch (const std::bad_alloc&) {
    say("layermem: no memory is left; recording stops, and the job goes on\n");
  }
  retire(std::move(session));
}

void beat_slowly(std::int64_t now_ns) {
  constexpr std::int64_t interval_ns = 10'000'000;
  gate.next_beat_ns.store(now_ns + interval_ns, std::memory_order_relaxed);
  with_cancel_deferred([]() noexcept {
    const RecorderWork own;
    if (gate.ring.is_open()) Recorder::instance().beat();
  });
}

void record_slowly(std::uint64_t address, std::uint64_t bytes, std::uint64_t stamp) {
  with_cancel_deferred([&]() noexcept {
    const RecorderWork own;
    Recorder::instance().append({address, bytes, std::bit_cast<journal::Stamp>(stamp)});
  });
}

}  // namespace layermem::recorder
