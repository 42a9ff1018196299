// The C API's start and stop, by hand and with the process.
#include "api/control.hpp"

#include <layermem/layermem.h>

#include "api/guarded.hpp"
#include "api/loggers.hpp"
#include "api/observers.hpp"
#include "monitors/monitors.hpp"
#include "recorder/openmp.hpp"
#include "recorder/process.hpp"
#include "support/text.hpp"
#include "support/variables.hpp"

#include <absl/strings/str_format.h>
#include <dlfcn.h>
#include <unistd.h>

namespace {

using namespace layermem;
using recorder::Recorder;

/// Returns what `work` does, or says what it threw and returns -1.
template <class Work>
int reporting_here(Work&& work) try {
  return work();
} catch (const std::exception& error) {
  warn(error.what());
  return -1;
}

/// The same as layermem's own work.
template <class Work>
int reporting(Work&& work) {
  int result = -1;
  api::guarded([&] { result = reporting_here(work); });
  return result;
}

void check_malloc_variable() {
  if (environment_switch("LAYERMEM_MALLOC").value_or(false) &&
      dlsym(RTLD_DEFAULT, "layermem_malloc_source") == nullptr) {
    warn(
        "LAYERMEM_MALLOC is set, but the malloc source is not loaded; use layermem run, or link or preload "
        "liblayermem_malloc.so");
  }
}

/// In the journal, since the first saved state has to be small.
void record_command() {
  api::with_metadata([](recorder::Registry& /*registry*/, const recorder::Registry::Append& append) {
    for (std::string& word : recorder::command()) {
      write_metadata(journal::FactMetadata{journal::Fact::word_of_command, "", std::move(word)}, append);
    }
  });
}

/// Each layermem_start holds the recording until it stops, and each layermem_hold until its release.
constinit std::atomic<std::uint64_t> recordings = 0, holders = 0;

/// Returns what layermem_start does.
int start(const char* directory, bool inherited) {
  bool is_new = false, is_helper = false;
  const int status = reporting([&] {
    if (inherited && !environment_switch("LAYERMEM_RECORD").value_or(false)) return 0;
    if (!inherited) check_malloc_variable();
    is_new = Recorder::instance().start(directory == nullptr ? "" : directory, inherited);
    if (!is_new) return 0;
    ++recordings;
    holders = 0;
    is_helper = Recorder::instance().path().empty();
    api::forget_loggers();
    api::add_wanted_loggers();
    return 0;
  });
  if (is_new) record_command();
  if (!is_new || is_helper) return status;
  monitors::forget();
  monitors::start(false);
  api::observers.start();
  return status;
}

[[gnu::constructor]] void start_with_process() { start(nullptr, true); }

int stop(bool exiting) {
  if (recorder::this_thread.inside == 0) monitors::stop();
  const int status = reporting([] {
    recorder::Ended ended;
    const int written = reporting_here([&] {
      Recorder::instance().stop(ended);
      return Recorder::instance().gave_up() ? -1 : 0;
    });
    api::collect_records(ended, true);
    return written;
  });
  api::deliver_records(exiting);
  return status;
}

/// `layermem run` has become this process, and leaves its last line to it.
void give_hint() {
  const std::string hint = environment("LAYERMEM_RUN_HINT");
  if (hint.empty() || environment("LAYERMEM_RUN_PID") != std::to_string(getpid())) return;
  if (has_first_stderr() && access(Recorder::instance().path().c_str(), F_OK) == 0) warn(hint);
}

/// No observer is called, because the libraries that they use may be gone.
[[gnu::destructor]] void stop_with_process() {
  if (recorder::gate.pid == 0) return;
  // A handler that exits may have interrupted malloc, or layermem.
  const bool is_interrupted = recorder::gate.ring.is_open() && !api::is_recording_again();
  if (is_interrupted) recorder::gate.ring.lose_event();
  if (is_interrupted || recorder::is_in_signal_handler()) return Recorder::stop_without_locks();
  recorder::notice_jump_out_of_malloc();
  if (recorder::gate.ring.is_open()) stop(true);
  api::if_memory_allows(give_hint);
}

/// The status tells a program that gave up after a failed allocation from one that recovered. The monitors stop here,
/// while NVML is still whole.
void on_process_exit(int status, void* /*unused*/) {
  recorder::forget_openmp_runtimes();
  if (recorder::this_thread.inside != 0 || recorder::is_in_signal_handler()) return layermem_on_immediate_exit(status);
  monitors::stop();
  if ((status & 0xff) != 0) api::if_memory_allows([&] { Recorder::instance().exit_with(status & 0xff); });
}

}  // namespace

// Not from the library's constructor: a handler registered that early would run after its destructor.
void layermem::api::attach() {
  static constinit std::atomic<bool> has_attached = false;
  if (!has_attached.load(std::memory_order_relaxed) && !has_attached.exchange(true)) {
    const recorder::HeldSignals held;
    load_cuda_source();
    guarded([] { on_exit(on_process_exit, nullptr); });
  }
  monitors::start(true);
}

void layermem::api::before_edge(layermem_edge edge) {
  recorder::notice_jump_out_of_malloc();
  const recorder::HeldSignals held;
  if (edge != LAYERMEM_STOP) attach();  // a launcher that has imported PyTorch stops too
  observers.edge(edge);
  if (edge != LAYERMEM_STOP) monitors::sample();
}

int layermem_start(const char* directory) {
  const int status = start(directory, false);
  if (status != 0) return status;
  ++holders;
  api::attach();
  return 0;
}

int layermem_stop(void) {
  if (api::is_recording_again()) api::before_edge(LAYERMEM_STOP);
  return stop(false);
}

uint64_t layermem_hold(const char* directory) { return layermem_start(directory) == 0 ? recordings.load() : 0; }

void layermem_release(uint64_t recording) {
  if (recording != 0 && recording == recordings && --holders == 0) layermem_stop();
}

void layermem_on_immediate_exit(int status) {
  if (recorder::gate.pid != getpid()) return;  // a child of vfork shares the ring
  recorder::gate.ring.append_last_losses();
  recorder::gate.ring.try_append_spare(Recorder::exit_event(status));
}

void layermem_warn(const char* text) {
  api::if_memory_allows([&] { warn(text == nullptr ? "" : text); });
}

size_t layermem_profile_path(char* buffer, size_t size) {
  size_t length = api::copy_out("", buffer, size);
  api::guarded([&] { length = api::copy_out(Recorder::instance().path(), buffer, size); });
  return length;
}

void layermem_set_rank(int rank, int world_size) {
  reporting([&] {
    if (rank < 0 || rank >= world_size || world_size > most_ranks) {
      throw Error(absl::StrFormat("layermem_set_rank: there is no rank %d of %d; ignored", rank, world_size));
    }
    Recorder::instance().set_rank(rank, world_size);
    return 0;
  });
}

size_t layermem_min_block(void) {
  Bytes bytes = default_min_block;
  api::guarded([&] {
    try {
      bytes = min_block_variable();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): start reports it
    }
  });
  return static_cast<size_t>(bytes);
}
