#include "model/alarms.hpp"

#include "model/limits.hpp"
#include "support/text.hpp"

#include <absl/strings/str_format.h>

namespace layermem::model {

Bytes bytes_per_step(const std::vector<Leak>& leaks) {
  Bytes rate = 0;
  for (const Leak& leak : leaks) rate += leak.bytes_per_step;
  return rate;
}

std::optional<Outlook> outlook_of(const std::vector<Limit>& limits,
                                  const std::function<Bytes(const Limit&)>& rate_against) {
  std::optional<Outlook> soonest;
  for (const Limit& limit : limits) {
    const Bytes rate = rate_against(limit);
    if (!limit.spare_bytes || rate <= 0) continue;
    const auto steps = static_cast<std::uint64_t>(*limit.spare_bytes / rate);
    if (!soonest || steps < soonest->steps) soonest = {steps, limit};
  }
  return soonest;
}

std::string describe_leak(const Leak& leak, const std::optional<Outlook>& outlook) {
  const std::string what = leak.role ? absl::StrFormat("%s (%s)", leak.layer, name_of(*leak.role))
                                     : "Untracked memory, outside the allocators that are followed,";
  std::string text = absl::StrFormat("%s has grown by %s a step since step %d, %s in all.", what,
                                     format_size(leak.bytes_per_step), leak.first_step, format_size(leak.bytes));
  if (!outlook) return text;
  return absl::StrFormat("%s %s left until %s.", text,
                         outlook->steps == 0 ? "No step is" : "About " + counted(outlook->steps, "step"),
                         describe(outlook->limit));
}

std::string describe_pressure(double retries, double failures) {
  return absl::StrFormat("%.0f allocation %s and %.0f out-of-memory error%s", retries,
                         retries == 1 ? "retry" : "retries", failures, failures == 1 ? "" : "s");
}

}  // namespace layermem::model
