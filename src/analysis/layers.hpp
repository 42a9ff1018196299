// One rank's layers, as a report lists them.
#pragma once

#include <layermem/report.hpp>

#include <string>
#include <vector>

namespace layermem::analysis {

/// Leaves out the layers that had no call, byte or tensor. With a `depth` above 0, deeper layers join their ancestors.
std::vector<LayerFigures> listed_layers(std::vector<LayerFigures> layers, int depth);

/// The same for the holders at a failure, the largest first.
std::vector<Holding> listed_holders(std::vector<Holding> holders, int depth);

/// What one recomputation of each layer makes. A compiler recomputes a little even without checkpoints.
Bytes recomputed_bytes(const SpaceFigures& space);

/// What one more token of one sequence adds to the layer's KV cache. 0 if it has described none.
Bytes kv_cache_bytes_per_token(const LayerFigures& layer);

/// What `--sort` asks for.
struct Order {
  enum Kind : std::uint8_t { by_total, by_role, by_name, by_model };
  Kind kind = by_total;
  Role role{};

  /// Throws Error if there is no such column.
  static Order parse(const std::string& column);

  /// Whether `a` comes before `b`, by their bytes at the peak or else by their maxima.
  [[nodiscard]] bool before(const LayerFigures& a, const LayerFigures& b, bool at_peak) const;
};

/// How many of `count` rows to show.
std::size_t shown_rows(std::size_t count, const ReportOptions& options);

/// A role's column heading.
const char* heading_of(Role role);

}  // namespace layermem::analysis
