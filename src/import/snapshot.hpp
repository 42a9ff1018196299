// A PyTorch memory snapshot, whichever form its file had. Functions throw Error, without the file's name.
#pragma once

#include "import/stacks.hpp"
#include "journal/packing.hpp"
#include "support/ranges.hpp"

#include <filesystem>

namespace layermem::importing {

inline constexpr std::size_t most_snapshot_events = 20'000'000;

struct Entry {
  enum Action : std::uint8_t { alloc, free, segment_alloc, segment_free, failure };

  Address address = 0;  // for a failure, the bytes that the device had free
  Bytes bytes = 0;
  std::int64_t time_us = 0;  // since 1970, or 0; it never falls
  StackId stack{};
  Action action{};
  journal::SegmentUse use{};  // after `rewind`, a block of the trace has its segment's

  [[nodiscard]] Range range() const { return Range::of(address, bytes); }
};

struct Device {
  /// The segments and blocks, as the entries that made them: those at the dump, until `rewind`.
  std::vector<Entry> segments, blocks;
  std::vector<Entry> trace;
};

/// The start or end of an optimizer's step.
struct Annotation {
  std::int64_t time_us = 0;
  bool is_end = false;
};

struct Snapshot {
  std::map<int, Device> devices;
  std::vector<Annotation> annotations;  // in order of time
  std::string settings;                 // as in PYTORCH_ALLOC_CONF
  Stacks stacks;
};

Snapshot read_snapshot(const std::filesystem::path& path);

/// Undoes the trace from its end, which leaves the segments and blocks that it started from, in order of address.
/// A free then has a stack only if that says where it was freed. Throws Error if the trace cannot have led to the dump.
void rewind(Device& device, int index);

}  // namespace layermem::importing
