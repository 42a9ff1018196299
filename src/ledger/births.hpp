// What is known of live blocks by their births, beside what their parts hold: the step that made each, and its shape.
#pragma once

#include "journal/event.hpp"
#include "ledger/block_table.hpp"

namespace layermem::ledger {

struct StepStart {
  using RawOnWire = void;
  Position position = 0;
  std::uint64_t step = 0;
};

struct BlockShape {
  Position birth = 0;
  Bytes bytes = 0;   // of the whole block; a part of it has no shape
  std::string text;  // as in journal/packing.hpp

  /// Sets the dtype and the shape, unless the text makes no sense.
  void copy_to(BlockFigures& blocks) const;
};
void fields(BlockShape& v, auto&& f) { f(1, v.birth), f(2, v.bytes), f(3, v.text); }

/// Both lists are in order of position.
struct Births {
  std::vector<StepStart> steps;
  std::vector<BlockShape> shapes;
  std::uint64_t kept = 0;  // how many entries the last pruning left

  void add_shape(const BlockPart& part, const journal::Event& event);

  /// 0 if it is not known.
  [[nodiscard]] std::uint64_t step_of(Position birth) const;
  [[nodiscard]] const BlockShape* shape_of(Position birth, Bytes bytes) const;

  /// Pruning visits every part, so it waits until `patience` entries have come.
  [[nodiscard]] bool needs_pruning(std::size_t patience) const {
    return steps.size() + shapes.size() > kept + patience;
  }
  /// Forgets what no live block needs.
  void prune(BlockTable& blocks);
};
void fields(Births& v, auto&& f) { f(1, v.steps), f(2, v.shapes), f(3, v.kept); }

}  // namespace layermem::ledger
