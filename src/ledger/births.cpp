#include "ledger/births.hpp"

#include "journal/packing.hpp"
#include "model/protobuf.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

/// How many of `entries` are at `position` or before it.
template <class Entry>
std::size_t count_up_to(const std::vector<Entry>& entries, Position Entry::* key, Position position) {
  if (entries.empty() || entries.back().*key <= position) return entries.size();
  return std::partition_point(entries.begin(), entries.end(),
                              [&](const Entry& each) { return each.*key <= position; }) -
         entries.begin();
}

/// `is_needed` is by a count as above.
template <class Entry>
void keep_needed(std::vector<Entry>& entries, const std::vector<char>& is_needed) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (is_needed[i + 1] != 0) std::swap(entries[count++], entries[i]);
  }
  entries.resize(count);
}

}  // namespace

void BlockShape::copy_to(BlockFigures& blocks) const try {
  const char *at = text.data(), *const end = at + text.size();
  std::vector<std::int64_t> extents;
  for (std::uint64_t left = protobuf::read_varint(at, end); left > 0; --left) {
    const std::uint64_t extent = protobuf::read_varint(at, end);
    if (extent > largest_block) return;
    extents.push_back(static_cast<std::int64_t>(extent));
  }
  blocks.dtype = at;  // up to the zeros that fill the last event
  if (!blocks.dtype.empty()) blocks.shape = std::move(extents);
} catch (const protobuf::Malformed&) {  // NOLINT(bugprone-empty-catch): its last event was lost
}

void Births::add_shape(const BlockPart& part, const journal::Event& event) {
  auto after = shapes.begin() + static_cast<std::ptrdiff_t>(count_up_to(shapes, &BlockShape::birth, part.birth));
  if (after == shapes.begin() || after[-1].birth != part.birth) after = shapes.insert(after, {part.birth}) + 1;
  BlockShape& shape = after[-1];
  const std::size_t place = event.stamp.detail;
  if (place == 0) shape = {part.birth, part.bytes};
  if (place < journal::most_shape_events && shape.text.size() == place * journal::shape_bytes) {
    shape.text += journal::shape_in(event);
  }
}

std::uint64_t Births::step_of(Position birth) const {
  const std::size_t count = count_up_to(steps, &StepStart::position, birth);
  return count == 0 ? 0 : steps[count - 1].step;
}

const BlockShape* Births::shape_of(Position birth, Bytes bytes) const {
  const std::size_t count = count_up_to(shapes, &BlockShape::birth, birth);
  return count != 0 && shapes[count - 1].birth == birth && shapes[count - 1].bytes == bytes ? &shapes[count - 1]
                                                                                            : nullptr;
}

void Births::prune(BlockTable& blocks) {
  std::vector<char> needs_step(steps.size() + 1), needs_shape(shapes.size() + 1);
  needs_step.back() = 1;
  for (unsigned space = 0; space <= UINT8_MAX; ++space) {
    blocks.for_each_holding(static_cast<SpaceId>(space), [&](const Change& held, bool /*is_split*/) {
      needs_step[count_up_to(steps, &StepStart::position, held.birth())] = 1;
      const std::size_t count = count_up_to(shapes, &BlockShape::birth, held.birth());
      if (count != 0 && shapes[count - 1].birth == held.birth()) needs_shape[count] = 1;
    });
  }
  keep_needed(steps, needs_step);
  keep_needed(shapes, needs_shape);
  kept = steps.size() + shapes.size();
}

}  // namespace layermem::ledger
