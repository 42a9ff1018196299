#include "api/observers.hpp"

#include "api/guarded.hpp"
#include "support/libraries.hpp"

#include <dlfcn.h>

#include <cstring>

namespace layermem::api {
namespace {

/// Threads that are in different phases would make a boundary of every call.
constexpr int most_boundaries_of_a_step = 16;

}  // namespace

template <class Member, class... Arguments>
void Observers::notify(Member member, Arguments... arguments) {
  const int error = errno;
  for (std::size_t i = 0, count = count_.load(std::memory_order_acquire); i < count; ++i) {
    if (const auto function = all_[i].*member) recorder::with_cancel_deferred([&] { function(arguments...); });
  }
  errno = error;
}

/// One thread at a time.
bool Observers::add(const layermem_observer& observer) {
  if (count_ == all_.size()) return false;
  all_[count_] = observer;
  ++count_;
  return true;
}

void Observers::start() {
  phase_ = LAYERMEM_SETUP;
  boundaries_ = 0;
  notify(&layermem_observer::on_start);
}

void Observers::boundary() {
  if (boundaries_ >= most_boundaries_of_a_step - 1) return;
  ++boundaries_;
  notify(&layermem_observer::on_boundary);
}

void Observers::enter(layermem_call call, std::uint32_t layer, layermem_phase phase) {
  // An adapter may find a recomputation only inside its framework's allocator, where an observer could deadlock.
  if (phase != LAYERMEM_RECOMPUTE && phase_.load(std::memory_order_relaxed) != phase) {
    phase_.store(phase, std::memory_order_relaxed);
    boundary();
  }
  notify(&layermem_observer::on_enter, call, layer, phase);
}

void Observers::exit(layermem_call call) { notify(&layermem_observer::on_exit, call); }

void Observers::edge(layermem_edge edge) {
  if (edge == LAYERMEM_WINDOW_EDGE) {
    boundary();
  } else {
    boundaries_ = 0;
    notify(&layermem_observer::on_boundary);
  }
  notify(&layermem_observer::on_edge, edge);
}

void load_cuda_source() {
  clear_loader_error();  // the job's, whose free is to be recorded
  void* attach = nullptr;
  bool wanted = false;
  if_memory_allows([&] {
    if (!environment_switch("LAYERMEM_CUDA").value_or(true)) return;
    wanted =
        environment_switch("LAYERMEM_CUPTI").value_or(false) || environment_switch("LAYERMEM_NVTX").value_or(false);
    // The driver may have loaded it already, from another directory.
    void* library = dlopen(cuda_source_name, RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) library = dlopen(beside(&observers, cuda_source_name).c_str(), RTLD_NOW);
    if (library != nullptr) attach = dlsym(library, "layermem_cuda_attach");
    clear_loader_error();
  });
  if (attach != nullptr) {
    reinterpret_cast<void (*)()>(attach)();
  } else if (wanted) {
    layermem_notice("CUDA is not followed, because this layermem was built without its headers");
  }
}

}  // namespace layermem::api

int layermem_add_observer(const layermem_observer* observer) {
  using namespace layermem;
  if (observer == nullptr) return -1;
  layermem_observer whole{};
  std::memcpy(&whole, observer, std::min(observer->size, sizeof whole));
  bool added = false;
  api::with_metadata([&](auto&&... /*unused*/) { added = api::observers.add(whole); });
  if (added && whole.on_start != nullptr && recorder::gate.ring.is_open()) whole.on_start();
  return added ? 0 : -1;
}
