// A mutex that gives up. Its holder may be parked by a collector's signal, or may have jumped out of layermem.
#pragma once

#include <layermem/source.h>

namespace layermem::recorder {

/// Returns false if the holder is this thread, has ended, sleeps for 2 s, or works for 20 s. After any such stall, the
/// recording waits a four-hundredth as long, so that a job which parks its threads often keeps its pace.
bool lock(layermem_mutex& mutex) noexcept;
bool try_lock(layermem_mutex& mutex) noexcept;
void unlock(layermem_mutex& mutex) noexcept;

/// Unlike layermem::Lock, it counts no lost event if it fails.
class LAYERMEM_LOCK_RULE(scoped_lockable) Guard {
 public:
  explicit Guard(layermem_mutex& mutex, bool (*take)(layermem_mutex&) = lock)
      LAYERMEM_LOCK_RULE(acquire_capability(mutex))
      : held_(take(mutex) ? &mutex : nullptr) {}
  ~Guard() LAYERMEM_LOCK_RULE(release_capability()) {
    if (held_ != nullptr) unlock(*held_);
  }
  Guard(const Guard&) = delete;
  Guard& operator=(const Guard&) = delete;

  explicit operator bool() const { return held_ != nullptr; }

 private:
  layermem_mutex* held_;
};

}  // namespace layermem::recorder
