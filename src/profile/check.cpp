#include "profile/check.hpp"

#include <algorithm>
#include <cmath>

namespace layermem::profile {
namespace {

/// Sums of a few such figures cannot overflow, nor can ten times that.
constexpr Bytes most_bytes = Bytes{1} << 57U;

/// Whether every signed number in `value` is at most `most_bytes` from zero.
template <class T>
bool is_bounded(const T& value) {
  [[maybe_unused]] bool all = true;
  [[maybe_unused]] const auto take = [&](std::uint32_t /*number*/, const auto& field) {
    all = all && is_bounded(field);
  };
  if constexpr (std::is_same_v<T, Bytes>) {
    return -most_bytes <= value && value <= most_bytes;
  } else if constexpr (std::is_same_v<T, double>) {
    return std::abs(value) <= 1e60;
  } else if constexpr (std::is_same_v<T, WindowValues>) {
    return is_bounded(value.seconds) &&
           std::ranges::all_of(value.values, [](double v) { return std::isnan(v) || is_bounded(v); });
  } else if constexpr (wire::Scalar<T> || std::is_same_v<T, std::string> || std::is_same_v<T, Ending> ||
                       std::is_same_v<T, std::map<std::string, Bytes>> ||
                       (wire::Raw<T> && !std::is_same_v<T, ledger::StoredPart>)) {
    return true;  // times, highs, and an allocator's own figures, are never added up
  } else if constexpr (std::is_same_v<T, ledger::StoredPart>) {
    return is_bounded(Bytes{value.part.bytes});
  } else if constexpr (std::is_same_v<T, BlockLists>) {
    Bytes room = 2 * most_bytes;
    const auto fits = [&](const BlockFigures& entry) {
      return entry.bytes >= 0 && entry.bytes <= room && (room -= entry.bytes, true);
    };
    return std::ranges::all_of(value.blocks, fits) && std::ranges::all_of(value.sites, fits);
  } else if constexpr (std::is_same_v<T, TensorFigures>) {
    return is_bounded(std::array{value.bytes, value.halo_bytes, value.duplicate_bytes});
  } else if constexpr (std::is_same_v<T, Failure>) {
    Failure rest = value;
    rest.bytes = 0;  // anything may be asked for
    fields(rest, take);
    return value.bytes >= 0 && all;
  } else if constexpr (wire::is_a<T, std::optional>) {
    return !value || is_bounded(*value);
  } else if constexpr (std::ranges::range<T>) {
    return std::ranges::all_of(value, [](const auto& item) { return is_bounded(item); });
  } else {
    using wire::fields;
    fields(const_cast<T&>(value), take);
    return all;
  }
}

/// Whether `parts` sum to `whole`, none of them negative. `bytes_of` gives a part's bytes by role.
template <class Parts, class BytesOf>
bool adds_up(const Parts& parts, BytesOf bytes_of, Bytes whole) {
  for (const auto& part : parts) {
    for (const Bytes bytes : std::invoke(bytes_of, part).values) {
      if (bytes < 0 || bytes > whole) return false;
      whole -= bytes;
    }
  }
  return whole == 0;
}

/// Whether the figures that reports sum over a space are not negative, and leave room for that.
bool can_be_summed(const SpaceFigures& space) {
  Bytes room = 8 * most_bytes;
  const auto fits = [&](Bytes bytes) { return bytes >= 0 && (room -= bytes) >= 0; };
  const auto leak_fits = [&](const Leak& leak) { return fits(leak.bytes_per_step) && fits(leak.bytes); };
  const auto layer_fits = [&](const LayerFigures& layer) {
    return fits(layer.max_bytes) && std::ranges::all_of(layer.max.values, fits) &&
           std::ranges::all_of(layer.tensors, fits, &TensorFigures::bytes);
  };
  return std::ranges::all_of(space.layers, layer_fits) && std::ranges::all_of(space.leaks, leak_fits) &&
         std::ranges::all_of(space.ended_leaks, leak_fits);
}

bool layers_add_up(const SpaceFigures& space) {
  return adds_up(space.layers, &LayerFigures::at_peak, space.peak_bytes) &&
         adds_up(space.layers, &LayerFigures::live, space.live_bytes);
}

/// Format 1 lists no holders.
bool holders_add_up(const Failure& failure) {
  if (failure.holders.empty() && failure.other_holders == 0) return total(failure.held_by_others) == 0;
  std::vector<Holding> all = failure.holders;
  all.push_back({"", "", failure.held_by_others});
  return adds_up(all, &Holding::bytes, failure.live_bytes);
}

bool windows_fit(const RankFigures& figures) {
  const auto fits = [&](const auto& by_metric) { return by_metric.size() <= figures.metrics.size(); };
  return std::ranges::all_of(figures.windows, [&](const WindowFigures& window) {
    return fits(window.all.statistics) && fits(window.latest.statistics) &&
           std::ranges::all_of(window.series, fits, &WindowValues::values);
  });
}

}  // namespace

void check_in_part(const RankFigures& figures) {
  if (!is_bounded(figures)) throw Error("a figure that is too large");
  const auto is_summable = [](const SpaceFigures& space) {
    return space.peak_bytes >= 0 && space.live_bytes >= 0 && can_be_summed(space);
  };
  if (figures.spaces.empty() || figures.spaces.size() > 256 || !std::ranges::all_of(figures.spaces, is_summable) ||
      !std::ranges::all_of(figures.failures, holders_add_up) || !windows_fit(figures)) {
    throw Error("figures that do not add up");
  }
}

void check(const LayerFigures& layer) { check_in_part({.spaces = {{.layers = {layer}}}}); }

void check(const ledger::SavedState& state) {
  check_in_part(state.figures);
  if (!is_bounded(state.progress) || !is_bounded(state.parts)) throw Error("a figure that is too large");
  if (!std::ranges::all_of(state.figures.spaces, layers_add_up)) throw Error("figures that do not add up");
}

}  // namespace layermem::profile
