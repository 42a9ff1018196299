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
#include <utility>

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

HeldSignals::Which signals_to_hold() {
  if (journal::is_single_threaded()) return HeldSignals::Which::all;
  struct sigaction alarm{};
  sigaction(SIGALRM, nullptr, &alarm);
  if (alarm.sa_handler == SIG_DFL || alarm.sa_handler == SIG_IGN) return HeldSignals::Which::none;
  const OwnWork own;
  return another_thread_takes_alarm() ? HeldSignals::Which::none : HeldSignals::Which::alarm;
}

}  // namespace

std::uint32_t own_tid() {
  if (this_thread.tid == 0) this_thread.tid = static_cast<std::uint32_t>(syscall(SYS_gettid));
  return this_thread.tid;
}

RecorderWork::RecorderWork() : signals_(signals_to_hold()) { close_gate_if_forked(); }

HeldSignals HeldSignals::for_loader() {
  const bool is_first_of_several = !journal::is_single_threaded() && std::cmp_equal(own_tid(), gate.pid.load());
  const bool are_held_already = journal::is_single_threaded() && this_thread.inside != 0;
  return HeldSignals(is_first_of_several || are_held_already ? Which::none : Which::all);
}

HeldSignals::HeldSignals(Which which) : holds_(which != Which::none) {
  if (!holds_) return;
  sigset_t signals;
  which == Which::all ? sigfillset(&signals) : sigemptyset(&signals);
  sigaddset(&signals, SIGALRM);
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
  gate.ring.note_stall();
  gate.ring.lose_event();
  this_thread.inside = 0;
  return true;
}

void close_gate_if_forked() noexcept {
  if (this_thread.forking_from != 0 && this_thread.forking_from != getpid()) std::construct_at(&gate.ring);
}

}  // namespace layermem::recorder
