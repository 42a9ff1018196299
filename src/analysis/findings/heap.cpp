#include "analysis/merged.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>

namespace layermem::analysis {

/// malloc keeps far more free memory than the next step's peak will take again.
std::optional<Finding> find_free_heap(const SpaceAcross& space) {
  constexpr Bytes least = 128 << 20;
  const std::optional<Reading>& reading = space.worst.reading;
  if (!reading || !reading->free_heap_bytes) return std::nullopt;
  const Bytes spare = *reading->free_heap_bytes - (space.worst.peak_bytes - reading->used_bytes);
  // Some is usual beside large tensors, and is cheaper than asking the system for them in each step.
  const Bytes peak = space.worst.peak_bytes, usual = std::min(2 * peak, std::max(Bytes{1} << 30U, peak / 2));
  if (spare < std::max({least, reading->charged_bytes / 10, usual})) return std::nullopt;
  return Finding{
      "heap",
      space.worst_rank,
      space.worst.name,
      "",
      spare,
      absl::StrFormat(
          "malloc keeps %s of free heap, %s of what is resident. Small blocks that live on lie between its holes. "
          "Set MALLOC_MMAP_THRESHOLD_=65536, and it returns large blocks as they are freed.",
          format_size(*reading->free_heap_bytes), format_share(*reading->free_heap_bytes, reading->charged_bytes))};
}

}  // namespace layermem::analysis
