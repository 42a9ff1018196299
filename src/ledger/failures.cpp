#include "ledger/failures.hpp"

#include "model/limits.hpp"

#include <algorithm>

namespace layermem::ledger {
namespace {

constexpr std::size_t most_holders = 32;

void list_holders(Failure& failure, const SpaceFigures& space) {
  std::vector<const LayerFigures*> layers;
  for (const LayerFigures& layer : space.layers) {
    if (total(layer.live) != 0) layers.push_back(&layer);
  }
  std::ranges::stable_sort(layers, std::greater(), [](const LayerFigures* layer) { return total(layer->live); });
  for (const LayerFigures* layer : layers) {
    if (failure.holders.size() < most_holders) {
      failure.holders.push_back({layer->name, layer->type, layer->live});
    } else {
      ++failure.other_holders;
      for (const Role role : roles) failure.held_by_others[role] += layer->live[role];
    }
  }
}

Cause cause_of(const Failure& failure) {
  if (!failure.cached_bytes) return Cause::full;
  if (failure.largest_hole_bytes >= failure.bytes) return Cause::unknown;
  // A pool that failed with room outside it cannot grow. Otherwise that room is one more hole.
  const Bytes outside = failure.limit && failure.limit->room_bytes() < failure.bytes ? failure.limit->room_bytes() : 0;
  return *failure.cached_bytes + outside >= failure.bytes ? Cause::fragmented : Cause::full;
}

}  // namespace

void explain(Failure& failure, const SpaceFigures& space) {
  failure.space = space.name;
  failure.live_bytes = space.live_bytes;
  if (space.pools) failure.cached_bytes = space.pools->cached_bytes;
  // On the host it is these two that refuse a request. The others kill, once its pages are touched.
  const auto refuses = [&](const Limit& limit) {
    return (limit.kind == LimitKind::address_space || limit.kind == LimitKind::data) &&
           !has_room_for(limit, failure.bytes);
  };
  const auto refusing = std::ranges::find_if(space.limits, refuses);
  failure.limit = refusing != space.limits.end() ? *refusing : nearest(space.limits);
  failure.cause = cause_of(failure);
  list_holders(failure, space);
}

}  // namespace layermem::ledger
