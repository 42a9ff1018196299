// What the operating system charges this process, and its limits.
#pragma once

#include "journal/event.hpp"
#include "profile/format.hpp"
#include "support/cgroup.hpp"

#include <absl/container/inlined_vector.h>

namespace layermem::recorder {

/// Only the constructor allocates.
class HostMemory {
 public:
  HostMemory();

  /// The limits that processes share take far longer to read. Unless `thorough`, that is done only once a second, or
  /// when the process's size has moved.
  const profile::Heartbeat& read(bool thorough);

  [[nodiscard]] const profile::Heartbeat& last() const { return heartbeat_; }

  using Events = absl::InlinedVector<journal::Event, profile::most_limit_readings + 2>;
  /// The limits that have changed since the last call; with `charge`, the process's own figure too.
  Events news(bool charge);
  /// The most that was resident since the last call: exact if that is the process's record, else the highest reading.
  std::uint64_t take_resident_high();

 private:
  void read_shared();

  std::vector<Cgroup> limited_;  // each with a lower limit than the one before
  profile::Heartbeat heartbeat_, told_;
  std::int64_t shared_read_ns_ = 0;
  std::uint64_t resident_then_ = 0, resident_high_ = 0;
  std::optional<std::uint64_t> record_;
};

}  // namespace layermem::recorder
