// What the process's resident memory is made of, and what its children hold. These take far longer to read than its
// size, so each is read when it seems to have moved, and only as often as its share of the time allows.
#pragma once

#include "journal/event.hpp"
#include "profile/format.hpp"

#include <absl/container/inlined_vector.h>
#include <absl/functional/function_ref.h>

namespace layermem::recorder {

/// A share of the run's time, of which `burst_ns` can be saved up.
class Allowance {
 public:
  constexpr Allowance(std::int64_t one_in, std::int64_t burst_ns) : one_in_(one_in), burst_ns_(burst_ns) {}

  /// Runs `work` if any time is left. It is told whether all is, and so whether it can read without need.
  void spend(absl::FunctionRef<void(bool is_full)> work);

 private:
  std::int64_t one_in_, burst_ns_;
  std::int64_t owed_ns_ = 0, at_ns_ = 0;
};

/// It allocates nothing.
class HostParts {
 public:
  static constexpr std::size_t most_children = 64;
  using Events = absl::InlinedVector<journal::Event, most_children + 5>;

  void add_child(int pid, unsigned start_seconds);
  /// For the end of a step.
  Events news(const profile::Heartbeat& now);

 private:
  struct Child {
    int pid = 0;
    std::uint64_t started = 0;  // tells it from a later process with its id
    std::uint64_t faults = 0;   // at its last reading
  };

  void read_heap(Events& events, std::uint64_t anonymous);
  void read_files(Events& events, std::uint64_t of_files);
  void read_children(Events& events);

  Allowance heap_time_{500, 100'000'000}, file_time_{1000, 100'000'000}, child_time_{200, 600'000'000};
  std::uint64_t anonymous_high_ = 0, files_when_listed_ = 0, files_when_told_ = 0;
  std::uint64_t shared_in_files_ = 0;  // what the kernel calls shared memory, in files that are in memory
  std::uint64_t children_bytes_ = 0, children_start_until_ns_ = 0;
  absl::InlinedVector<Child, most_children> children_;
};

}  // namespace layermem::recorder
