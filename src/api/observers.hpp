// The observers of <layermem/source.h>. Call these outside OwnWork, where hooks would be ignored.
#pragma once

#include <layermem/source.h>

#include <array>
#include <atomic>

namespace layermem::api {

class Observers {
 public:
  [[nodiscard]] bool any() const { return count_.load(std::memory_order_relaxed) != 0; }
  bool add(const layermem_observer& observer);

  void start();
  void enter(layermem_call call, std::uint32_t layer, layermem_phase phase);
  void exit(layermem_call call);
  void edge(layermem_edge edge);

 private:
  void boundary();
  template <class Member, class... Arguments>
  void notify(Member member, Arguments... arguments);

  std::array<layermem_observer, 16> all_{};
  std::atomic<std::size_t> count_ = 0;
  std::atomic<int> phase_ = LAYERMEM_SETUP, boundaries_ = 0;
};
inline constinit Observers observers;

/// From beside this library. Only ranks do it, so that no shell or launcher loads the driver.
void load_cuda_source();

}  // namespace layermem::api
