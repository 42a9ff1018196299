// How a run's tensors are split, from their descriptions, and how another grid would split them.
#pragma once

#include "plan/runs.hpp"
#include "plan/shapes.hpp"

namespace layermem::planning {

/// D, H and W. A tensor with fewer of them has 1 for the first.
using Extents = std::array<std::int64_t, 3>;

constexpr std::int64_t product(const Extents& extents) { return extents[0] * extents[1] * extents[2]; }
std::string grid_name(const Extents& parts);

/// A rank's place in a grid.
struct Place {
  Extents parts{1, 1, 1}, index{};

  /// W varies fastest.
  static Place of_rank(const Extents& parts, int rank);
  bool operator==(const Place&) const = default;
};

/// A rank's part of one tensor.
struct Box {
  Place place;
  Extents local{}, stored{};
  double cell_bytes = 0;  // of one point, over the samples and channels

  bool operator==(const Box&) const = default;
};

using TensorName = std::pair<std::string, std::string>;  // its layer's, and its own

struct RunShards {
  const Run* run = nullptr;
  Extents parts{1, 1, 1};                          // the finest split of any tensor
  std::map<TensorName, Shape> globals{};           // the whole shapes
  std::vector<std::map<TensorName, Box>> boxes{};  // by rank
  std::vector<TensorName> in_order{};              // rank 0's, in the model's order
  std::vector<Bytes> needs{};                      // by rank, summed over its spaces
  double value = 1;                                // of the tag that --set varies
};

/// Reads every rank. Throws Error.
RunShards shards_of(const Run& run);

/// What a halo adds to an extent.
struct Halo {
  std::int64_t unsplit = 0, first = 0, inner = 0, last = 0;
  bool may_be_twice = false;  // `inner`: it is, if the edges have only their neighbour's side
};

/// A tensor that is split as the grid is, or in some dimensions more coarsely, or that is whole and follows the tag.
struct Sharded {
  TensorName name;
  Extents global{};
  double cell_bytes = 0;
  std::optional<Extents> most_parts{};  // if it is coarser
  std::array<Halo, 3> halos{};
  Shapes shapes{};                    // as the runs had them
  std::array<double, 2> gains{1, 1};  // of N and C, since the first run

  [[nodiscard]] bool is_split() const { return most_parts != Extents{1, 1, 1}; }
  [[nodiscard]] bool has_two_values() const { return shapes.size() > 1; }
  [[nodiscard]] double bytes() const { return cell_bytes * static_cast<double>(product(global)); }
  [[nodiscard]] Extents parts_on(Extents grid) const;
  [[nodiscard]] bool may_have_wider_halo_on(const Extents& grid) const;
  /// The first n mod p parts of n get one more than the rest.
  [[nodiscard]] Box box_at(const Place& place) const;
};

struct Geometry {
  std::vector<Sharded> tensors;  // in the model's order
  std::size_t dimensions = 0;    // how many of D, H and W they have
  std::array<bool, 3> was_split{};
  std::vector<std::int64_t> grid_sizes;  // of the runs, the largest first
  bool was_uneven = false, had_inner_rank = false;
  std::vector<double> values{1};  // that the tag had, each once, the first run's first
  double value = 1;               // that the tensors' sizes are for
  std::size_t largest = 0;        // of the split tensors
  double most_shard_bytes = 0;    // of that one, in any run

  /// From the first run's, at another value of the tag. Throws Error if an extent is then out of range.
  [[nodiscard]] Geometry at(double other) const;
  /// Why the grid cannot be predicted; empty if it can.
  [[nodiscard]] std::string too_fine(const Extents& grid) const;
};

/// The tensors are those that rank 0 of the first run has split, and its whole ones that follow the tag. Throws Error
/// if none is split, or if the global shape of one differs between the runs by more than `tag` explains.
Geometry geometry_of(std::span<const RunShards> runs, const std::string& tag = {});

}  // namespace layermem::planning
