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

/// The leaks that have one keeper, or else were made by one line of the user's.
struct WholeLeak {
  Leak sum;  // its layer has all of theirs in it, and its role is the fastest one's
  std::size_t layers = 0;
  const Clue* clue = nullptr;
  std::vector<const Leak*> parts{};
};

/// The fastest is the first. It points into its arguments.
std::vector<WholeLeak> whole_leaks(const std::vector<Leak>& leaks, const std::vector<Clue>& clues);
std::string describe_leak(const WholeLeak& leak, const std::optional<Outlook>& outlook);
/// `` `total` (train.py) ``.
std::string keeper_of(const Clue& clue);

/// `1 allocation retry and 2 out-of-memory errors`.
std::string describe_pressure(double retries, double failures);

}  // namespace layermem::model
