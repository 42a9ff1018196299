// Who holds each live block, and in what role: the rules of docs/reference/accounting.md.
// Events go in, and changes come out.
#pragma once

#include "ledger/space_blocks.hpp"

#include <absl/functional/function_ref.h>

#include <functional>
#include <vector>

namespace layermem::ledger {

struct StoredPart {
  using RawOnWire = void;
  Address address = 0;
  BlockPart part;
};

/// Some of the parts of one table.
struct StoredParts {
  static constexpr std::size_t most = 2048;
  SpaceId space{};
  bool of_framework = false;
  std::vector<StoredPart> parts{};
};
void fields(StoredParts& v, auto&& f) { f(1, v.space), f(2, v.of_framework), f(3, v.parts); }

struct StoredSpace {
  std::vector<StoredPart> system, framework;  // only in formats 1 and 2
  std::map<Address, Address> segments, inner_segments, absorbed;
  std::map<Address, StoredSegment> reported{};
  std::map<Address, Address> freed_gradients{};
};
void fields(StoredSpace& v, auto&& f) {
  f(1, v.system), f(2, v.framework), f(3, v.segments), f(4, v.inner_segments), f(5, v.absorbed), f(6, v.reported),
      f(7, v.freed_gradients);
}

/// The block table between two settlings.
struct StoredBlockTable {
  std::vector<StoredSpace> spaces;
  std::vector<OpenCall> calls;
  Position next = 0, step_start = 0;
  std::uint64_t most_blocks = 0;
  Time now = 0;
};
void fields(StoredBlockTable& v, auto&& f) {
  f(1, v.spaces), f(2, v.calls), f(3, v.next), f(4, v.step_start), f(5, v.most_blocks), f(6, v.now);
}

class BlockTable {
 public:
  explicit BlockTable(std::uint64_t most_blocks) : most_blocks_(most_blocks) {}
  /// Throws Error if `stored` contradicts itself or names a layer beyond `layers`.
  BlockTable(const StoredBlockTable& stored, std::span<const StoredParts> parts, std::size_t layers,
             const Quality& quality);
  /// Without the parts, which come a few at a time so that they are never all copied.
  StoredBlockTable store();
  void store_parts(const std::function<void(const StoredParts&)>& take);

  Changes& changes() { return owners_.changes; }
  [[nodiscard]] const Calls& calls() const { return owners_.calls; }
  /// Calls begin and end at this time.
  Time& now() { return owners_.now; }
  Quality& quality() { return owners_.quality; }
  [[nodiscard]] const Quality& quality() const { return owners_.quality; }

  /// False if too many calls are open.
  bool enter(ThreadId thread, std::uint64_t token, LayerId layer, Phase phase);
  void exit(ThreadId thread, std::uint64_t token);
  /// Closes the calls that a thread, or every thread, has left open.
  void end_thread(ThreadId thread);
  void end_all_threads();

  /// It is valid until another space is first named.
  SpaceBlocks in(SpaceId space) {
    if (space >= spaces_.size()) [[unlikely]] {
      spaces_.resize(space + 1);
    }
    return {space, spaces_[space], owners_};
  }

  [[nodiscard]] std::uint64_t most_blocks() const { return most_blocks_; }
  /// Past the limit there is a reserve for large blocks, which decide the peak.
  [[nodiscard]] bool has_room(const BlockParts& parts, std::uint64_t bytes) const {
    const std::size_t count = parts.size();
    return count < most_blocks_ || (bytes >= large_block && count < most_blocks_ + most_blocks_ / 16);
  }
  static constexpr std::uint64_t large_block = 1U << 20U;

  /// From here on nothing that is live can turn out to be workspace.
  void end_step();
  /// For settling in the middle of a step: marks what may still turn out to be workspace.
  void leave_undecided();

  [[nodiscard]] std::size_t part_count() const;
  /// A change for each part that is counted.
  std::vector<Change> holdings();
  /// The same one by one, for one space.
  void for_each_holding(SpaceId space, absl::FunctionRef<void(const Change&, bool is_split)> visit);
  /// A change for each segment, and for the address of each part in one.
  std::vector<Change> segments();
  std::vector<Change> pooled();

 private:
  template <class Visit>
  void for_each_part(Visit&& visit);
  void close_innermost(ThreadId thread);
  [[gnu::noinline]] void decide(CallSlot slot);

  std::vector<SpaceTables> spaces_;
  Attribution owners_;
  std::uint64_t most_blocks_;
};

}  // namespace layermem::ledger
