// The C API's start and stop, by hand and with the process.
#include "api/control.hpp"

#include <layermem/layermem.h>
#include <layermem/source.h>

#include "api/guarded.hpp"
#include "api/observers.hpp"
#include "support/text.hpp"
#include "support/variables.hpp"

#include <absl/strings/str_format.h>
#include <dlfcn.h>

namespace {

using namespace layermem;
using recorder::Recorder;

/// Returns what `work` does, or says what it threw and returns -1.
template <class Work>
int reporting(Work&& work) {
  int result = -1;
  api::guarded([&] {
    try {
      result = work();
    } catch (const std::exception& error) {
      warn(error.what());
    }
  });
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

[[gnu::constructor]] void start_with_process() {
  reporting([] {
    if (environment_switch("LAYERMEM_RECORD").value_or(false)) Recorder::instance().start("", true);
    return 0;
  });
}

int stop() {
  return reporting([] {
    Recorder::instance().stop();
    return Recorder::instance().gave_up() ? -1 : 0;
  });
}

/// No observer is called, because the libraries that they use may be gone.
[[gnu::destructor]] void stop_with_process() {
  if (recorder::gate.ring.is_open()) stop();
}

}  // namespace

// Not from the library's constructor: a handler registered that early would run after its destructor.
void layermem::api::watch_exit_status() {
  static constinit std::atomic<bool> watching = false;
  if (watching.load(std::memory_order_relaxed) || watching.exchange(true)) return;
  const auto handler = [](int status, void* /*unused*/) {
    if ((status & 0xff) != 0) if_memory_allows([&] { Recorder::instance().exit_with(status & 0xff); });
  };
  guarded([&] { on_exit(handler, nullptr); });
}

int layermem_start(const char* directory) {
  bool is_new = false;
  const int status = reporting([&] {
    check_malloc_variable();
    is_new = Recorder::instance().start(directory == nullptr ? "" : directory, false);
    return 0;
  });
  if (is_new) api::observers.start();
  if (status != 0) return status;
  api::load_cuda_source();
  api::watch_exit_status();
  return status;
}

int layermem_stop(void) {
  if (recorder::gate.ring.is_open() && recorder::this_thread.inside == 0) api::observers.end_of_step();
  return stop();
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
