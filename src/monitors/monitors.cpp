#include "monitors/monitors.hpp"

#include "monitors/gpu.hpp"
#include "monitors/process.hpp"
#include "monitors/rapl.hpp"
#include "support/launcher.hpp"

#include <layermem/layermem.hpp>

#include <absl/functional/function_ref.h>
#include <pthread.h>

#include <atomic>
#include <csignal>
#include <thread>

namespace layermem::monitors {
namespace {

/// The monitors of one recording.
struct Running {
  ProcessIo io;
  std::optional<Gpus> gpus;
  std::optional<std::vector<Meter>> cpus;
  bool polls = false;
};

struct State {
  layermem_mutex mutex{};
  std::optional<Running> running;
  std::uint64_t recording = 0;
  std::map<std::uint32_t, std::string> uuids;  // of the GPUs in use, by CUDA's number
};

constinit std::atomic<bool> energy_is_wanted = false, all_are_running = false;

/// It is never destroyed. A forked child starts anew, since another thread may have held the lock.
State& state() {
  static State* const made = [] {
    pthread_atfork(nullptr, nullptr, [] {
      std::construct_at(&state());
      all_are_running = false;
    });
    return new State;
  }();
  return *made;
}

void locked(absl::FunctionRef<void(State&)> work) noexcept {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool is_inside = false;  // for a signal handler
  if (std::exchange(is_inside, true)) return;
  const int error = errno;
  int cancel_state = 0;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  try {
    const Pause pause;
    if (const Lock lock(state().mutex); lock) work(state());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): with no memory left, a sample is missed
  }
  pthread_setcancelstate(cancel_state, nullptr);
  errno = error;
  is_inside = false;
}

std::vector<Meter*> polled_meters(Running& running) {
  std::vector<Meter*> meters = running.gpus ? running.gpus->meters() : std::vector<Meter*>();
  if (running.cpus) {
    for (Meter& meter : *running.cpus) meters.push_back(&meter);
  }
  std::erase_if(meters, [](const Meter* meter) { return !meter->needs_polling(); });
  return meters;
}

void* poll(void* recording) {
  layermem_pause();
  pthread_setname_np(pthread_self(), "layermem-energy");
  for (bool goes_on = true; goes_on;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    locked([&](State& now) {
      goes_on = now.running && now.recording == reinterpret_cast<std::uintptr_t>(recording);
      if (!goes_on) return;
      for (Meter* meter : polled_meters(*now.running)) meter->poll();
    });
  }
  return nullptr;
}

/// Power must be integrated, and RAPL's counter can wrap more than once in a long window. It is layermem's only thread,
/// and takes none of the job's signals.
void start_polling(Running& running, std::uint64_t recording) {
  if (running.polls || polled_meters(running).empty()) return;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  running.polls = pthread_create(&thread, nullptr, poll, reinterpret_cast<void*>(recording)) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (running.polls) {
    pthread_detach(thread);
  } else {
    layermem_notice("no thread could be started, so energy is read only at the edges of windows");
  }
}

void start_the_missing(State& now, bool after_main) {
  if (!now.running) {
    now.running.emplace();
    ++now.recording;
  }
  Running& running = *now.running;
  const bool energy = energy_is_wanted || environment_switch("LAYERMEM_ENERGY").value_or(false);
  if (energy && !running.cpus) running.cpus = rapl_meters();
  if (after_main && environment_switch("LAYERMEM_CUDA").value_or(true)) {
    (running.gpus ? *running.gpus : running.gpus.emplace()).watch(now.uuids, energy);
  }
  start_polling(running, now.recording);
}

void sample_all(State& now) {
  if (!now.running) return;
  now.running->io.sample();
  if (now.running->gpus) now.running->gpus->sample();
  if (!now.running->cpus) return;
  for (Meter& meter : *now.running->cpus) meter.sample();
}

}  // namespace

void start(bool after_main) {
  if (all_are_running.load(std::memory_order_relaxed)) return;
  locked([&](State& now) {
    all_are_running = after_main;
    start_the_missing(now, after_main);
  });
}

void sample() { locked(sample_all); }

void stop() {
  locked(sample_all);
  locked([](State& now) {
    now.running.reset();
    all_are_running = true;  // so that none starts again before `forget`
  });
}

void forget() {
  locked([](State& now) {
    now.running.reset();
    all_are_running = false;
  });
}

void want_energy() {
  if (!energy_is_wanted.exchange(true)) locked([](State& now) { all_are_running = all_are_running && !now.running; });
}

void add_gpu(std::uint32_t ordinal, const char* uuid) {
  locked([&](State& now) {
    if (now.uuids.try_emplace(ordinal, uuid).second && now.running) start_the_missing(now, true);
  });
}

}  // namespace layermem::monitors
