#include "recorder/thread.hpp"

#include "recorder/gate.hpp"
#include "support/proc.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <memory>

/// It is there if the malloc source is loaded.
extern "C" [[gnu::weak, gnu::visibility("default")]] unsigned* layermem_malloc_open_hooks();

namespace layermem::recorder {
namespace {

bool takes_alarm(const char* tid) {
  std::array<char, 64> path{};
  std::snprintf(path.data(), path.size(), "/proc/self/task/%.16s/status", tid);
  const KernelFile status(path.data());
  const std::string_view text = status.text(), key = "SigBlk:\t";
  std::uint64_t blocked = 0;
  if (const std::size_t at = text.find(key); at != std::string_view::npos) {
    std::from_chars(text.data() + at + key.size(), text.data() + text.size(), blocked, 16);
  }
  return (blocked >> (SIGALRM - 1) & 1U) == 0;
}

/// It does not allocate, as readdir would.
bool another_thread_takes_alarm() {
  const int tasks = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  bool found = tasks < 0;
  alignas(dirent64) std::array<char, 1024> entries{};
  for (long size = 0; !found && (size = syscall(SYS_getdents64, tasks, entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size && !found;) {
      const auto* entry = reinterpret_cast<const dirent64*>(&entries[at]);
      const unsigned long tid = std::strtoul(entry->d_name, nullptr, 10);
      found = tid != 0 && tid != own_tid() && takes_alarm(entry->d_name);
      at += entry->d_reclen;
    }
  }
  if (tasks >= 0) close(tasks);
  return found;
}

bool has_handler(int signal) {
  struct sigaction action{};
  return sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
}

/// Looking at every thread is slow, so the answer is kept for a second.
bool may_hold_alarm() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local std::uint64_t known_until_ns = 0;
  [[gnu::tls_model("initial-exec")]] static constinit thread_local bool may = false;
  if (!has_handler(SIGALRM)) return false;
  if (const std::uint64_t now = monotonic_ns(); now >= known_until_ns) {
    const OwnWork own;
    may = !another_thread_takes_alarm();
    known_until_ns = now + 1'000'000'000;
  }
  return may;
}

}  // namespace

std::uint32_t own_tid() {
  if (this_thread.tid == 0) this_thread.tid = static_cast<std::uint32_t>(syscall(SYS_gettid));
  return this_thread.tid;
}

RecorderWork::RecorderWork() { close_gate_if_forked(); }

HeldSignals::HeldSignals() {
  holds_ = journal::is_single_threaded() || may_hold_alarm();
  if (!holds_) return;
  sigset_t signals;
  journal::is_single_threaded() ? sigfillset(&signals) : sigemptyset(&signals);
  sigaddset(&signals, SIGALRM);
  // Faults cannot wait, and a sampling profiler should see this work.
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPROF}) {
    sigdelset(&signals, signal);
  }
  pthread_sigmask(SIG_BLOCK, &signals, &before_);
}

HeldSignals::~HeldSignals() {
  if (holds_) pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

bool has_jumped_out(std::uintptr_t frame) noexcept {
  stack_t alternate{};
  if (frame < this_thread.stack_floor || sigaltstack(nullptr, &alternate) != 0 ||
      (alternate.ss_flags & SS_ONSTACK) != 0) {
    return false;
  }
  gate.ring.record_stall();
  gate.ring.lose_event();
  this_thread.inside = 0;
  return true;
}

bool is_in_signal_handler() noexcept {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (sigismember(&blocked, signal) == 1 && has_handler(signal)) return true;
  }
  return false;
}

void notice_jump_out_of_malloc() noexcept {
  unsigned* const open_hooks = layermem_malloc_open_hooks == nullptr ? nullptr : layermem_malloc_open_hooks();
  if (open_hooks == nullptr || *open_hooks == 0 || is_in_signal_handler()) return;
  *open_hooks = 0;
  gate.ring.record_stall();
  gate.ring.lose_event();
}

void close_gate_if_forked() noexcept {
  if (this_thread.forking_from != 0 && this_thread.forking_from != getpid()) std::construct_at(&gate.ring);
}

}  // namespace layermem::recorder
