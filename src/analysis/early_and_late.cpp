#include "analysis/early_and_late.hpp"

#include "model/space.hpp"

#include <algorithm>

namespace layermem::analysis {

std::optional<EarlyAndLate> early_and_late(const Merged& merged, const SpaceAcross& across) try {
  const SpaceFigures& space = across.worst;
  const auto detail = std::ranges::find(merged.details, across.worst_rank, &Detail::rank);
  const std::string& name = own_name(merged, across.worst_rank, space.name);
  const std::optional<SpaceId> id = model::Space::of(name).id();
  if (!id || detail == merged.details.end() || space.series.empty()) return std::nullopt;
  const ledger::KeptStep *first = nullptr, *later = nullptr;
  for (const ledger::KeptStep& step : detail->steps) {
    if (step.number == 1) first = &step;
    if (step.number > 1 && step.number < space.series.back().first + space.series.back().count) later = &step;
  }
  if (first == nullptr || later == nullptr) return std::nullopt;
  const std::size_t layers = detail->names_and_types.size();
  return EarlyAndLate{
      *detail, name, *id, first->sites, later->sites, trace_of(*first, layers), trace_of(*later, layers)};
} catch (const Error&) {
  return std::nullopt;
}

}  // namespace layermem::analysis
