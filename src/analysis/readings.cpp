#include "analysis/verdicts.hpp"
#include "import/replay.hpp"
#include "model/limits.hpp"
#include "model/private_pools.hpp"
#include "model/space.hpp"
#include "support/sizes.hpp"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

namespace layermem::analysis {
namespace {

std::string cached_in(const SpaceFigures& space, const Reading& reading) {
  if (const auto& heap = reading.free_heap_bytes) {
    return format_size(reading.cached_bytes) +
           (space.pools ? " (" + format_size(*heap) + " in malloc's free heap)" : " (malloc's free heap)");
  }
  return space.pools || reading.driver_cached_bytes ? format_size(reading.cached_bytes) : "n/a (no pool reports)";
}

std::string host_reading(const SpaceFigures& space, const Reading& reading) {
  const std::optional<Bytes> untracked = reading.untracked_bytes();
  const bool ended = !space.series.empty() && reading.step < space.series.back().first + space.series.back().count;
  return absl::StrFormat("Resident %s %s: used %s · cached %s · untracked %s", format_size(reading.charged_bytes),
                         ended ? absl::StrFormat("at the end of step %d", reading.step) : "at stop",
                         format_size(reading.used_bytes), cached_in(space, reading),
                         untracked ? format_size(*untracked) : "n/a (less is resident than was requested)");
}

void add_untracked_parts(std::vector<std::string>& lines, const Reading& reading) {
  Bytes rest = reading.untracked_bytes().value_or(0);
  std::string line;
  for (const auto& [name, bytes] : {std::pair("code", reading.code_bytes),
                                    {"mapped files", reading.mapped_file_bytes},
                                    {"shared memory", reading.shared_bytes}}) {
    const Bytes part = std::min(rest, bytes.value_or(0));
    if (part < Bytes{1} << 20U) continue;
    absl::StrAppendFormat(&line, "%s %s · ", name, format_size(part));
    rest -= part;
  }
  if (!line.empty()) lines.push_back("Untracked: " + line + "the rest " + format_size(rest));
}

void add_workers(std::vector<std::string>& lines, const SpaceFigures& space) {
  if (space.most_children_bytes > 0) {
    lines.push_back("Workers: up to " + format_size(space.most_children_bytes.value_or(0)) +
                    " of private memory, beside what is resident here");
  }
}

std::vector<std::string> device_reading(const SpaceFigures& space, const Reading& reading) {
  const std::string head = absl::StrFormat("Charged %s in step %d: ", format_size(reading.charged_bytes), reading.step);
  if (space.is_unwatched_device()) return {head + "used n/a · cached n/a · all of it untracked"};
  const std::optional<Bytes> untracked = reading.untracked_bytes(), outside = reading.outside_framework_bytes;
  return {absl::StrFormat("%sused %s%s · cached %s · untracked %s", head,
                          format_size(reading.used_bytes - outside.value_or(0)),
                          outside ? " · outside the framework " + format_size(*outside) : "", cached_in(space, reading),
                          untracked ? format_size(*untracked) : "n/a (less is charged than was requested)"),
          "Untracked is the context, modules, other processes, and whatever no source follows."};
}

std::string allocator_figures(const SpaceFigures& space) {
  std::vector<std::string> parts;
  for (const auto& [key, value] : space.allocator) {
    const bool is_size = key.ends_with("_bytes");
    const std::string name = absl::StrReplaceAll(is_size ? key.substr(0, key.rfind('_')) : key, {{"_", " "}});
    parts.push_back(name + " " + (is_size ? "up to " + format_size(value) : std::to_string(value)));
  }
  return "Allocator: " + absl::StrJoin(parts, " · ");
}

/// The process's own limits, and the nearest of those that it shares.
void add_limits(std::vector<std::string>& lines, std::vector<Limit> limits, bool at_last_reading) {
  std::vector<Limit> shared;
  for (Limit& limit : limits) {
    if (!at_last_reading) limit.used_bytes = limit.most_used_bytes;
    if (is_shared(limit)) shared.push_back(limit);
  }
  const std::optional<Limit> nearest_shared = nearest(shared);
  for (const Limit& limit : limits) {
    if (is_shared(limit) && nearest_shared && !is_same(limit, *nearest_shared)) continue;
    if (limit.kind == LimitKind::allocator) {
      lines.push_back(absl::StrFormat("Of %s, %s (%s) was reserved%s", describe(limit), format_size(limit.used_bytes),
                                      format_share(limit.used_bytes, limit.bytes),
                                      at_last_reading ? "" : " at the most"));
      continue;
    }
    const bool is_device = limit.kind == LimitKind::device;
    lines.push_back(absl::StrFormat("Of %s, %s%s (%s) was in use%s%s", describe(limit),
                                    at_last_reading && is_device ? "about " : "", format_size(limit.used_bytes),
                                    format_share(limit.used_bytes, limit.bytes),
                                    !at_last_reading ? " at the highest reading"
                                    : is_device      ? ""
                                                     : " at the last reading",
                                    is_shared(limit) || is_device ? ", by all its processes" : ""));
  }
}

}  // namespace

std::vector<std::string> latest_readings_of(const SpaceFigures& space) {
  std::vector<std::string> lines;
  if (space.pools) lines.push_back("Cached by pools: " + format_size(space.pools->cached_bytes));
  if (model::is_host(space.name) && space.last_charged_bytes && space.most_charged_bytes) {
    lines.push_back(absl::StrFormat("Resident %s at the last reading, and %s at the most",
                                    format_size(*space.last_charged_bytes), format_size(*space.most_charged_bytes)));
  }
  add_workers(lines, space);
  add_limits(lines, space.limits, true);
  return lines;
}

std::vector<std::string> readings_of(const SpaceFigures& space) {
  std::vector<std::string> lines;
  if (const auto& pools = space.pools) {
    lines.push_back(absl::StrFormat("Cached by pools: %s at the peak, %s at the end · most reserved %s",
                                    format_size(pools->cached_at_peak_bytes), format_size(pools->cached_bytes),
                                    format_size(pools->reserved_peak_bytes)));
  }
  if (!space.allocator.empty()) lines.push_back(allocator_figures(space));
  if (most_in_private_pools(space) != 0)
    lines.emplace_back(
        "All of a private pool, such as a CUDA graph's, is used: each byte by the layer that last had it.");
  if (model::is_host(space.name)) {
    lines.push_back(space.reading ? host_reading(space, *space.reading)
                                  : "Untracked: n/a (the process's own figure is read when a step ends)");
    if (space.reading) add_untracked_parts(lines, *space.reading);
    add_workers(lines, space);
  } else if (space.reading) {
    for (std::string& line : device_reading(space, *space.reading)) lines.push_back(std::move(line));
  } else if (model::is_device(space.name)) {
    lines.emplace_back("Untracked: n/a (no source read what the driver charges)");
  }
  if (model::is_host(space.name) && space.reading &&
      space.most_charged_bytes > space.reading->charged_bytes * 21 / 20) {
    lines.push_back("Between those readings, up to " + format_size(space.most_charged_bytes.value_or(0)) +
                    " was resident");
  }
  if (!importing::is_of_snapshot(space)) add_limits(lines, space.limits, false);
  return lines;
}

}  // namespace layermem::analysis
