// The words for leaks and for allocators under pressure. A running job prints them, and its report repeats them.
#pragma once

#include <layermem/figures.hpp>

#include <functional>

namespace layermem::model {

/// When leaks will reach a limit.
struct Outlook {
  std::uint64_t steps = 0;
  Limit limit;
};

Bytes bytes_per_step(const std::vector<Leak>& leaks);
/// The limit that is reached first. `rate_against` gives the bytes a step that use one up.
std::optional<Outlook> outlook_of(const std::vector<Limit>& limits,
                                  const std::function<Bytes(const Limit&)>& rate_against);
std::string describe_leak(const Leak& leak, const std::optional<Outlook>& outlook);

/// `1 allocation retry and 2 out-of-memory errors`.
std::string describe_pressure(double retries, double failures);

}  // namespace layermem::model
