// Chooses changes that lower the peak, and says what each saves and costs.
#pragma once

#include "analysis/prediction.hpp"
#include "plan/what_ifs.hpp"

namespace layermem::planning {

inline constexpr const char *checkpoint_kind = "checkpoint", *chunk_kind = "chunk_loss", *step_kind = "optimizer_step",
                            *shard_kind = "shard_optimizer", *allocator_kind = "allocator";

/// A rank that can hold the peak, as it is.
struct Subject {
  Schedule schedule;
  Bytes peak = 0;
  Bytes overhead = 0;                     // what it needs beside that
  std::optional<Bytes> modelled_cache{};  // the part of that which changes would change too
};

/// Throws Error if there is no such kind.
std::set<std::string> kinds_named(std::span<const std::string> only);

/// The cheapest changes with which every rank needs `most`. Without that, or if none are enough, the cheapest that come
/// close to the least need. `subjects` is not empty.
WhatIfs choose_changes(std::span<const Subject> subjects, std::optional<Bytes> most,
                       const std::set<std::string>& kinds);

/// The one that saves the most comes first.
analysis::AdviceList listed_changes(std::span<const Subject> subjects, const WhatIfs& what_ifs);

}  // namespace layermem::planning
