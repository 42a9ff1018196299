// Seeded programs of allocations, calls and steps, for the ledger and its naive model.
#pragma once

#include "figures.hpp"

namespace layermem::test {

inline const std::array<std::string, 7> program_layers{"a", "a.x", "a.x.deep", "a.y", "b", "c.only", "(outside)"};

inline bool is_arena(Bytes system_block, Bytes framework_block) { return system_block > 2 * framework_block + 4 * KiB; }

struct Action {
  enum Kind : std::uint8_t {
    alloc,
    free,
    system_alloc,
    system_free,
    system_unmap,
    segment_alloc,
    segment_free,
    declare,
    enter,
    exit,
    end_step,
    cut
  };
  Kind kind{};
  int thread = 0;
  std::uint64_t address = 0;
  Bytes bytes = 0;
  std::string layer{};
  Phase phase{};
  Role role{};
  std::size_t entered = 0;  // for an exit: the index of its enter
};

using Program = std::vector<Action>;
constexpr int program_threads = 3;

struct ProgramShape {
  int actions = 250;
  int longest_step = 1000;
  bool cuts = false;
};

/// It has nested calls on several threads, reused addresses, late and partial declarations, unknown frees, and exits
/// that come twice or leave deeper calls open.
Program random_program(unsigned seed, ProgramShape shape);

/// The same calls and steps, with blocks of all three levels that lie in each other: framework blocks in system blocks,
/// arenas, pools in pools, segments that grow and shrink, and frees of segments that still hold blocks.
Program random_program_with_pools(unsigned seed, ProgramShape shape);

}  // namespace layermem::test
